"""The small text files that a user names in an option."""

import json
from pathlib import Path
from typing import Any

from bytemill.errors import InvalidArgument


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
