"""Texts and image files on the command line, as the elements of BYTES inputs."""

import os
import stat
import sys
from collections.abc import Sequence
from pathlib import Path

import orjson

from bytemill.errors import InvalidArgument
from bytemill.inputs.image_files import SUFFIXES as IMAGE_SUFFIXES
from bytemill.inputs.image_settings import IMAGE_INPUT
from bytemill.tensors import TensorSpec

_RECORDS = (".jsonl", ".ndjson")
# A word that ends in one of these is meant as a file, even if there is none of that name.
_DOCUMENTS = (".txt", *_RECORDS, ".json", ".csv", ".tsv", ".md", ".pdf", ".docx", ".xlsx", ".parquet", ".gz", ".zip")
_ARRAYS = (".npy", ".npz")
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
    if not takers and suffix in IMAGE_SUFFIXES:
        raise InvalidArgument(
            f"{path} is an image, and the model takes tensors: give it an image input with "
            "`bytemill convert --preprocess`"
        )
    if not takers or suffix in _ARRAYS:
        return None
    if len(takers) > 1 and "text" not in takers:
        raise InvalidArgument(f"say which of the inputs {', '.join(takers)} gets {value[:60]!r}: put NAME= before it")
    is_image = suffix in IMAGE_SUFFIXES and IMAGE_INPUT in takers  # of a model that takes either
    name = takers[0] if len(takers) == 1 else IMAGE_INPUT if is_image else "text"
    if name == IMAGE_INPUT:
        return name, [sys.stdin.buffer.read() if value == _STANDARD_INPUT else path.read_bytes()]
    if suffix in IMAGE_SUFFIXES:
        if name in ("text", "query"):
            raise InvalidArgument(f"{path} is an image, and the model takes text")
        return name, [path.read_bytes()]
    if value == _STANDARD_INPUT:
        return name, _lines(sys.stdin.buffer.read(), "standard input")
    exists = os.path.exists(os.path.expanduser(value))  # noqa: PTH110, PTH111
    if exists or (suffix in _DOCUMENTS and "://" not in value):
        return name, _texts_in(path, suffix)
    return name, [os.fsencode(value)]


def _texts_in(path: Path, suffix: str) -> list[bytes]:
    """A file's name is never taken for a text, and neither is its layout guessed."""
    mode = path.stat().st_mode
    if stat.S_ISDIR(mode) or (stat.S_ISREG(mode) and suffix not in (".txt", *_RECORDS)):
        raise InvalidArgument(
            f"{path} is a {'folder' if stat.S_ISDIR(mode) else 'file'}, and texts are read only from .txt and .jsonl "
            "files; or give - and pipe a text on each line, which also serves for a text that is a file's name"
        )
    lines = _lines(path.read_bytes(), str(path))
    if suffix not in _RECORDS:
        return lines
    return [_text_of(line, f"{path}, line {number},") for number, line in enumerate(lines, 1) if line.strip()]


def _text_of(line: bytes, place: str) -> bytes:
    try:
        record = orjson.loads(line)
    except orjson.JSONDecodeError as error:
        raise InvalidArgument(f"{place} is not valid JSON: {error.msg}") from None
    if not isinstance(text := record.get("text") if isinstance(record, dict) else record, str):
        raise InvalidArgument(f'{place} has no text; it must be a string, or an object with one as "text"')
    return text.encode()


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
