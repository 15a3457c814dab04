"""The files of text and of arrays that a user names in an option."""

import json
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from bytemill.errors import InvalidArgument
from bytemill.tensors import Array


def read_lines(path: Path) -> list[str]:
    try:
        return path.read_text("utf-8-sig").rstrip("\n").split("\n")
    except UnicodeDecodeError:
        raise InvalidArgument(f"{path} is not UTF-8 text") from None


def read_json(path: Path) -> Any:
    text = "\n".join(read_lines(path))
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidArgument(f"{path} is not valid JSON: {error}") from None


def read_arrays(path: Path) -> dict[str, Array]:
    """The arrays of a .npz file by name. A .npy file's is named '', and is read only as it is used."""
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"": np.asarray(loaded)}
        with loaded:
            return dict(loaded)
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InvalidArgument(
            f"{path} is not a whole .npy or .npz file of numbers: write one with numpy.save"
        ) from error
