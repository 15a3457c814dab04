"""What may name a model or a version."""

import re
import reprlib

from bytemill.errors import InvalidArgument

NAME_PATTERN = "[A-Za-z0-9][A-Za-z0-9._-]{0,127}"
VERSION_PATTERN = "[1-9][0-9]{0,17}"
_NAME, _VERSION = re.compile(NAME_PATTERN), re.compile(VERSION_PATTERN)
_RESERVED = "stats"  # /v2/models/stats is a route


def is_name(text: str) -> bool:
    """Whether a model may have this name. One that may is also safe as a folder's name."""
    return text != _RESERVED and _NAME.fullmatch(text) is not None


def check_name(text: str) -> str:
    """Return `text` if a model may have this name."""
    if not is_name(text):
        raise InvalidArgument(f"model name {reprlib.repr(text)} must match {NAME_PATTERN}, and not be {_RESERVED!r}")
    return text


def name_like(text: str) -> str:
    """The valid name nearest to a file's or folder's."""
    name = re.sub("[^A-Za-z0-9._-]+", "-", text).lstrip("._-")[:128]
    return name if is_name(name) else "model"


def version_number(text: str) -> int | None:
    """The version that a folder's name or a part of a URL stands for, if any."""
    return int(text) if _VERSION.fullmatch(text) else None
