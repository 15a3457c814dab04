"""The files of a Hugging Face folder. They are read as data, and only from inside the folder."""

import json
import os
from io import BufferedReader
from pathlib import Path, PurePosixPath
from typing import Any

from bytemill.conversion.sources.config import Config
from bytemill.errors import UnsupportedModel
from bytemill.graph.onnx.files import open_regular

_HUB_FOLDER_PREFIX = "models--"


class Folder:
    """Files are named by their paths within the folder, with `/` between the parts."""

    def __init__(self, root: Path) -> None:
        self.root = Path(os.path.realpath(root))
        self.hub_name = hub_name_of(self.root)
        self._allowed = [self.root]
        if self.hub_name:
            # A snapshot's files are links to the model's blobs, and large blobs are links to a store for all models.
            self._allowed += [Path(os.path.realpath(parent / "blobs")) for parent in self.root.parents[1:3]]

    def has(self, name: str) -> bool:
        """A broken link counts, so that it is reported rather than taken for a file that the model never had."""
        return os.path.lexists(self.root / checked_name(name))

    def path(self, name: str) -> Path:
        """Where a file really lies."""
        if not self.has(name):
            raise missing(name)
        path = Path(os.path.realpath(self.root / name))
        if not any(map(path.is_relative_to, self._allowed)):
            raise UnsupportedModel(f"{name} is a link that leads outside the model's folder; copy the file into it")
        return path

    def open(self, name: str) -> BufferedReader:
        return open_regular(self.path(name), name)

    def text(self, name: str) -> str:
        with self.open(name) as file:
            try:
                return file.read().decode("utf-8-sig")
            except UnicodeDecodeError:
                raise UnsupportedModel(f"{name} is not UTF-8 text") from None

    def json(self, name: str) -> Any:
        try:
            return json.loads(self.text(name))
        except (ValueError, RecursionError) as error:
            raise UnsupportedModel(f"{name} is not valid JSON: {error}") from None

    def config(self, name: str, *, optional: bool = False) -> Config:
        return Config(name, {} if optional and not self.has(name) else self.json(name))


def missing(name: str) -> UnsupportedModel:
    return UnsupportedModel(f"the model has no file {name}")


def checked_name(name: str) -> str:
    """Refuse a path, given by one of the folder's files, that could lead out of the folder."""
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or not name.isprintable():
        raise UnsupportedModel(f"the path {name!r:.200} lies outside the model's folder")
    return name


def within(subfolder: str, name: str) -> str:
    """The name of a file in one of the folder's subfolders, or in the folder itself for ""."""
    return checked_name(str(PurePosixPath(subfolder, name)))


def hub_name_of(path: Path) -> str | None:
    """`owner/name`, if the folder is a snapshot in the hub's cache: `models--owner--name/snapshots/<commit>`."""
    model = path.parent.parent.name
    if path.parent.name == "snapshots" and model.startswith(_HUB_FOLDER_PREFIX):
        return model.removeprefix(_HUB_FOLDER_PREFIX).replace("--", "/")
    return None
