"""The files of a Hugging Face folder. They are read as data, and only from inside the folder."""

import json
import os
from io import BufferedReader
from pathlib import Path, PurePosixPath
from typing import Any

from bytemill.conversion.sources.config import Config
from bytemill.errors import UnsupportedModel
from bytemill.graph.onnx.files import open_regular, real_path

_HUB_FOLDER_PREFIX = "models--"


class Folder:
    """Files are named by their paths within the folder, with `/` between the parts."""

    def __init__(self, root: Path) -> None:
        real = real_path(root)
        # Resolved once, in case a link is switched to another version meanwhile. But a path through /proc/<pid>/root,
        # as KServe makes for oci://, resolves to a place in another container.
        self.root = real if _is_same(real, root) else root.absolute()
        self.hub_name = hub_name_of(real)
        self.commit = real.name if self.hub_name else None
        self._allowed = [real]
        if self.hub_name:
            # A snapshot's files are links to the model's blobs, and large blobs are links to a store for all models.
            self._allowed += [real_path(self.root / up / "blobs") for up in ("../..", "../../..")]

    def has(self, name: str) -> bool:
        """A broken link counts, so that it is reported rather than taken for a file that the model never had."""
        return os.path.lexists(self.root / checked_name(name))

    def path(self, name: str) -> Path:
        """The path by which to open a file."""
        if not self.has(name):
            raise missing(name)
        if not any(map(real_path(self.root / name).is_relative_to, self._allowed)):
            raise UnsupportedModel(f"{name} is a link that leads outside the model's folder; copy the file into it")
        return self.root / name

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


def _is_same(first: Path, second: Path) -> bool:
    try:
        return first.samefile(second)
    except OSError:
        return False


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
