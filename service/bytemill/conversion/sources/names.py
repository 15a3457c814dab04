"""What may stand for a model: an ONNX file, a Hugging Face folder, or `hf://owner/name[@revision]`."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from bytemill.conversion.progress import Progress, no_progress
from bytemill.conversion.sources.folder import hub_name_of
from bytemill.errors import InvalidArgument

Source = str | os.PathLike[str]

_HUB_PREFIX = "hf:/"  # a Path has lost the second slash
_HUB_NAME = re.compile(r"hf://?((?:\w[\w.-]*/)?\w[\w.-]*)/?(?:@(\w[\w./-]*))?", re.ASCII)


class HubName(NamedTuple):
    """A model on the Hugging Face Hub."""

    repository: str
    revision: str | None

    def __str__(self) -> str:
        return f"hf://{self.repository}" + (f"@{self.revision}" if self.revision else "")


def parse_hub_name(source: Source) -> HubName | None:
    """The model that an `hf://` source names, or None for a path."""
    text = os.fspath(source).strip()
    if not text.startswith(_HUB_PREFIX):
        return None
    match = _HUB_NAME.fullmatch(text)
    if not match or ".." in text:
        raise InvalidArgument(f"{text!r:.200} must be hf://owner/name, or hf://owner/name@revision")
    return HubName(match[1], match[2])


def missing_source(source: Source, wanted: str) -> InvalidArgument:
    """The error for a path that does not exist. People leave `hf://` off a model's name."""
    text = os.fspath(source)
    if "/" in text and not text.lower().endswith(".onnx") and _HUB_NAME.fullmatch(f"hf://{text}"):
        return InvalidArgument(
            f"there is no file or folder {text}; for the model on the Hugging Face Hub, give hf://{text}"
        )
    return InvalidArgument(f"there is no file or folder {text}; give {wanted}")


def needs_conversion(source: Source) -> bool:
    """Whether a source is anything but a file."""
    return parse_hub_name(source) is not None or os.path.isdir(source)  # noqa: PTH112 (it never raises)


def default_name(source: Source) -> str:
    """The last part of a source. A folder in the hub's cache is named after its model, not its commit."""
    if name := parse_hub_name(source):
        return name.repository.rpartition("/")[2]
    path = Path(os.path.abspath(source))  # noqa: PTH100 (links keep the name that they were given)
    if path.is_file():
        return path.stem
    return (hub_name_of(path) or path.name).rpartition("/")[2]


def local_path(source: Source, progress: Progress = no_progress) -> Path:
    """Where a source lies on disk. Nothing else in Bytemill downloads, and this only for an `hf://` name."""
    if name := parse_hub_name(source):
        from bytemill.conversion.sources.hub import download  # imports huggingface_hub

        return download(name.repository, name.revision, str(name), progress)
    return Path(source)
