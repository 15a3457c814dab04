"""Texts and image files on the command line, as the elements of BYTES inputs."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from bytemill.errors import InvalidArgument
from bytemill.inputs.image_settings import IMAGE_INPUT
from bytemill.tensors import TensorSpec

_ARRAYS, _LINES, _IMAGES = (".npy", ".npz"), (".txt",), (".jpg", ".jpeg", ".png", ".webp")
_STANDARD_INPUT = "-"


def elements_in(argument: str, specs: Sequence[TensorSpec]) -> tuple[str, list[bytes]] | None:
    """The BYTES input that an argument is for, and its elements. None for an argument that must be a NumPy file."""
    names = [spec.name for spec in specs]
    name, equals, value = argument.partition("=")
    if not equals or name not in names:
        name, value = "", argument
    path = Path(os.path.expanduser(value))  # noqa: PTH111, since pathlib raises for a text such as "~5 km"
    # A sentence may end in a file's name.
    suffix = path.suffix.lower() if len(value.split()) == 1 or os.path.isfile(path) else ""  # noqa: PTH113
    takers = [spec.name for spec in specs if spec.dtype.hasobject and name in ("", spec.name)]
    if not takers and suffix in _IMAGES:
        raise InvalidArgument(
            f"{path} is an image, and the model takes tensors: give it an image input with "
            "`bytemill convert --preprocess`"
        )
    if not takers or suffix in _ARRAYS:
        return None
    if len(takers) > 1 and "text" not in takers:
        raise InvalidArgument(f"say which of the inputs {', '.join(takers)} gets {value[:60]!r}: put NAME= before it")
    name = takers[0] if len(takers) == 1 else "text"
    if name == IMAGE_INPUT:
        return name, [sys.stdin.buffer.read() if value == _STANDARD_INPUT else path.read_bytes()]
    if suffix in _IMAGES:
        if name in ("text", "query"):
            raise InvalidArgument(f"{path} is an image, and the model takes text")
        return name, [path.read_bytes()]
    if value == _STANDARD_INPUT:
        return name, _lines(sys.stdin.buffer.read(), "standard input")
    return name, _lines(path.read_bytes(), str(path)) if suffix in _LINES else [os.fsencode(value)]


def _lines(content: bytes, source: str) -> list[bytes]:
    """Blank lines stay, except at the end, so that row n of the output belongs to line n."""
    try:
        lines = content.decode("utf-8-sig").encode().splitlines()
    except UnicodeDecodeError as error:
        raise InvalidArgument(f"{source} is not UTF-8 at byte {error.start}; save it as UTF-8") from None
    while lines and not lines[-1].strip():
        lines.pop()
    if not lines:
        raise InvalidArgument(f"{source} is empty; it must have a text on each line")
    return lines
