"""The text files beside a model: `config.pbtxt`, and the class names of an output."""

import re
from functools import lru_cache
from pathlib import Path

from bytemill.errors import InvalidArgument
from bytemill.serving.repository.disk import Denied, content_of
from bytemill.serving.repository.stamps import Stamp, stamps_of
from bytemill.serving.telemetry import logs

_LINE_END = re.compile(r"\r\n?|\n")  # str.splitlines would also split at characters that a label may hold
_REMEMBERED_LABEL_FILES = 64


def decode(content: bytes) -> str:
    """UTF-8, with or without a byte order mark. Lines end in a line feed."""
    try:
        text = content.decode("utf-8-sig")
        if "\0" not in text:  # UTF-16 without a byte order mark can be valid UTF-8
            return _LINE_END.sub("\n", text)
    except UnicodeDecodeError:
        pass
    raise InvalidArgument("it is not UTF-8 text; save it with the encoding UTF-8")


def read_labels(folder: Path, name: str) -> list[str]:
    """The class names in a file, one a line. A file that cannot be used gives none, and one warning."""
    try:
        return _labels(folder, *stamps_of(folder, [name]))
    except Denied:  # the folder's permissions have changed since its model was read
        return []


@lru_cache(_REMEMBERED_LABEL_FILES)
def _labels(folder: Path, stamp: Stamp) -> list[str]:
    try:
        if (content := content_of(folder / stamp.name)) is None:
            raise InvalidArgument("there is no such file")
        text = decode(content)
    except (InvalidArgument, Denied) as error:
        logs.warning("label file ignored", path=folder / stamp.name, reason=error)
        return []
    return text.removesuffix("\n").split("\n") if text else []
