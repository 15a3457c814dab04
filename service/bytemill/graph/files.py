"""Reading a model's files: the model itself, and weight files from inside its folder."""

import os
import stat
from io import BufferedReader
from pathlib import Path, PurePath

from bytemill.errors import UnsupportedModel

MAX_MODEL_BYTES = 2**31  # all that protobuf can parse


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

    def open(self, location: str | None = None) -> BufferedReader:
        """The model or, given the `location` that a tensor names, its weight file."""
        if location is not None:
            return open_regular(self._inside_folder(location), f"the weight file {location!r}")
        file = open_regular(self.path, self.path.name)
        if os.fstat(file.fileno()).st_size > MAX_MODEL_BYTES:
            file.close()
            raise UnsupportedModel("an ONNX file cannot be larger than 2 GiB; save the weights as external data")
        return file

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
            # Hugging Face's cache links a model and its weights alike into one folder of blobs.
            path, model = (Path(os.path.realpath(name)) for name in (self.path.parent / relative, self.path))
            if path.is_relative_to(self.path.parent.resolve()) or path.parent == model.parent:
                return path
        raise UnsupportedModel(f"the external data file {location!r} lies outside the model's own folder")
