"""Recognizing a Hugging Face folder in the repository, and finding the files in it to watch."""

import re
from pathlib import Path

from bytemill.conversion.folder import hub_name_of
from bytemill.serving.repository.disk import is_file, names_in

_WEIGHT_FILES = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin")
_WATCHED_SUFFIXES = (".json", ".txt", ".safetensors")
_MODULE_FOLDER = re.compile(r"[0-9]+_\w+")  # as sentence-transformers names them


def settings_file(folder: Path) -> Path | None:
    """The file that marks a folder as a Hugging Face model, which may yet be refused.

    A folder that also holds an ONNX file stands for that file. The hub's cache is the exception: any program may have
    downloaded one into it.
    """
    if is_file(folder / "config.json") and any(is_file(folder / name) for name in _WEIGHT_FILES):
        marker = folder / "config.json"
    elif not is_file(marker := folder / "modules.json"):
        return None
    has_onnx = any(name.lower().endswith(".onnx") for name in names_in(folder))
    return marker if hub_name_of(folder) or not has_onnx else None


def watched_names(folder: Path) -> list[str]:
    """The files that a conversion is likely to read, relative to the folder."""
    names = names_in(folder)
    nested = [
        f"{name}/{inner}" for name in filter(_MODULE_FOLDER.fullmatch, names) for inner in names_in(folder / name)
    ]
    return [name for name in (*names, *nested) if name.endswith(_WATCHED_SUFFIXES)]
