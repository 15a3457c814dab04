"""Reading a model's files: the model itself, and weight files from inside its folder."""

import os
import stat
from collections.abc import Iterable, Iterator
from io import BufferedReader
from pathlib import Path, PurePath

from bytemill.errors import UnsupportedModel

Chunks = list[bytes | memoryview]
"""A file, as pieces to be written one after another."""

Content = bytes | Iterable[bytes | memoryview]
"""A file to be read once: whole, or piece by piece."""

_BLOCK_BYTES = 2**20


def drained(chunks: Chunks) -> Iterator[bytes | memoryview]:
    """Empties the list as it goes, so that whoever copies a model does not hold it twice."""
    chunks.reverse()
    while chunks:
        yield chunks.pop()


def open_regular(path: Path, role: str) -> BufferedReader:
    """Open a file for reading. A pipe or a device, which could block or never end, is refused."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise UnsupportedModel(f"{role} is not a regular file")
        return path.open("rb")
    except OSError as error:
        raise UnsupportedModel(f"cannot read {role}: {error.strerror}") from error


class ModelFiles:
    """A model's path, and which other files it may open."""

    def __init__(self, path: str | os.PathLike[str], external_data: bool) -> None:
        self.path = Path(path)
        self.external_data = external_data
        self.locations: list[str] = []  # of the weight files asked for so far, even if they could not be read

    def open(self, location: str | None = None) -> BufferedReader:
        """The model or, given the `location` that a tensor names, its weight file."""
        if location is not None:
            path = self._inside_folder(location)
            if location not in self.locations:
                self.locations.append(location)
            return open_regular(path, f"the weight file {location!r}")
        return open_regular(self.path, self.path.name)

    def blocks(self, location: str | None = None) -> Iterator[bytes]:
        with self.open(location) as file:
            while block := file.read(_BLOCK_BYTES):
                yield block

    def read(self, location: str | None = None) -> bytes:
        with self.open(location) as file:
            return file.read()

    def _inside_folder(self, location: str) -> Path:
        if not self.external_data:
            raise UnsupportedModel(
                f"the model keeps its weights in the external data file {location!r}, and an upload must be "
                "one file; send it with `bytemill push`, which inlines them"
            )
        relative = PurePath(location)
        if "\0" not in location and not relative.is_absolute() and ".." not in relative.parts:
            path = self.path.parent / relative
            resolved = real_path(path)
            if resolved.is_relative_to(real_path(self.path.parent)) or self._is_among_blobs(resolved):
                return path  # not `resolved`, which may name a place in another container
        raise UnsupportedModel(f"the external data file {location!r} lies outside the model's own folder")

    def _is_among_blobs(self, resolved: Path) -> bool:
        """Hugging Face's cache links a model and its weights alike into one folder, `<cache>/<model>/blobs`.

        It may link large files on from there to `<cache>/blobs/<two digits>`, which all its models share.
        """
        if not self.path.is_symlink():
            return False
        blobs = real_path((self.path.parent / self.path.readlink()).parent)
        is_shared = blobs.name == "blobs" and resolved.parent.parent == blobs.parent.parent / "blobs"
        return is_shared or resolved.parent in (blobs, real_path(self.path).parent)


def real_path(path: Path) -> Path:
    """Where the kernel ends up when it follows `path`.

    `realpath` reads links as text, so past `/proc/<pid>/root` it would look at this container's files, not the other's.
    """
    try:
        descriptor = os.open(path, os.O_PATH)  # finds the file without opening it
        try:
            return Path(f"/proc/self/fd/{descriptor}").readlink()
        finally:
            os.close(descriptor)
    except OSError:  # a missing file, or no procfs
        return Path(os.path.realpath(path))
