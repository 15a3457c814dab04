"""Recognizing a Hugging Face folder in the repository, and finding the files in it to watch."""

import re
from contextlib import suppress
from pathlib import Path

from bytemill.conversion.sources.folder import Folder, hub_name_of
from bytemill.conversion.sources.preprocessing import PROCESSOR_FILE, is_timm
from bytemill.conversion.sources.sentence_piece import SENTENCE_PIECE_FILES
from bytemill.conversion.sources.weights import WEIGHT_FILES
from bytemill.errors import UnsupportedModel
from bytemill.serving.repository.disk import is_file, names_in

_TOKENIZER_FILES = ("tokenizer.json", "vocab.txt", "vocab.json", *SENTENCE_PIECE_FILES)
_WATCHED_SUFFIXES = (
    ".json",
    ".txt",
    ".safetensors",
    ".bin",
    ".model",
    "model.onnx",
    "model.onnx_data",
    "model.onnx.data",
)
_MODULE_FOLDER = re.compile(r"[0-9]+_\w+|onnx")  # as sentence-transformers names them


def settings_file(folder: Path) -> Path | None:
    """The file that marks a folder as a Hugging Face model, which may yet be refused.

    A folder that also holds an ONNX file stands for that file. The hub's cache is the exception: any program may have
    downloaded one into it.
    """
    if is_file(folder / "config.json") and _has_network(folder):
        marker = folder / "config.json"
    elif not is_file(marker := folder / "modules.json"):
        return None
    has_onnx = any(name.lower().endswith(".onnx") for name in names_in(folder))
    return marker if hub_name_of(folder) or not has_onnx else None


def _has_network(folder: Path) -> bool:
    """Without a tokenizer or a preparation, `onnx/model.onnx` is more likely a repository's model of that name."""
    if any(is_file(folder / name) for name in WEIGHT_FILES):
        return True
    if not is_file(folder / "onnx/model.onnx"):
        return False
    with suppress(UnsupportedModel):
        if is_timm(Folder(folder).config("config.json")):
            return True
    return any(is_file(folder / name) for name in (*_TOKENIZER_FILES, PROCESSOR_FILE))


def watched_names(folder: Path) -> list[str]:
    """The files that a conversion is likely to read, relative to the folder."""
    names = names_in(folder)
    nested = [
        f"{name}/{inner}" for name in filter(_MODULE_FOLDER.fullmatch, names) for inner in names_in(folder / name)
    ]
    return [name for name in (*names, *nested) if name.endswith(_WATCHED_SUFFIXES)]
