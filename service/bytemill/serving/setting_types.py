"""The types of settings. Each takes a Python value, or text as people type it in a flag or a variable."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, NamedTuple

import httpx
from pydantic import AfterValidator, BeforeValidator, Field

from bytemill.errors import InvalidArgument
from bytemill.serving.names import check_name

DEFAULT_PORT = 8000
NUMBER = r"(\d+\.?\d*|\.\d+)"
_SECONDS_IN = {"us": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "min": 60.0, "h": 3600.0}


class Flag(NamedTuple):
    """How `bytemill serve --help` shows a setting. `default` stands in for a default that is computed."""

    metavar: str | None
    help: str
    default: str | None = None
    aliases: tuple[str, ...] = ()


def seconds_in(given: object, default_unit: str = "s") -> float:
    """Seconds, from `250ms`, `2m` or a bare number."""
    if isinstance(given, int | float) and 0 <= given < math.inf:
        return given * _SECONDS_IN[default_unit]
    if match := re.fullmatch(rf"{NUMBER}\s*({'|'.join(_SECONDS_IN)})?", str(given).strip().lower()):
        return float(match[1]) * _SECONDS_IN[match[2] or default_unit]
    raise InvalidArgument(f"{given!r} is not a time such as 250ms, 10s or 2m")


def _size(given: object) -> int:
    """Bytes, from `512MiB`, `512Mi`, `1.5 GB` or `1000000`. A unit with an `i` is a power of 1024."""
    if match := re.fullmatch(rf"{NUMBER}\s*(?:([kmgt])(i?))?b?", str(given).strip().lower()):
        number, prefix, binary = match.groups()
        scale: int = (1024 if binary else 1000) ** ("kmgt".index(prefix) + 1 if prefix else 0)
        if 1 <= (value := float(number) * scale) < 2**63:
            return int(value)
    raise InvalidArgument(f"{given!r} is not a size above 0, such as 512MiB or 2GB")


def _port(given: object, instead_of_url: int | None) -> int | None:
    """Kubernetes sets BYTEMILL_PORT to a URL beside a Service named bytemill, and so for bytemill-grpc."""
    if given is None or (text := str(given).strip()).startswith("tcp://"):
        return instead_of_url
    if not re.fullmatch("[0-9]{1,5}", text) or int(text) > 65535:
        raise InvalidArgument(f"{text!r} is not a port from 0 to 65535")
    return int(text)


def _host(text: str) -> str:
    if not (host := text.strip().strip("[]")):
        raise InvalidArgument("must not be empty; for every address, give 0.0.0.0")
    return host


def _secret(text: str) -> str:
    """A token, without the newline that a file of secrets leaves on it."""
    if not re.fullmatch("[ -~]+", text := text.strip()):
        raise InvalidArgument("must be printable ASCII, and not empty")
    return text


def _origin(text: str) -> str:
    """An origin as a browser writes it."""
    if text == "*":
        return text
    with suppress(httpx.InvalidURL):
        url = httpx.URL(text.lower())
        if url.scheme and url.host and url.raw_path == b"/" and "*" not in text:
            return f"{url.scheme}://{url.netloc.decode()}"
    raise InvalidArgument(f"{text!r} is not an origin, such as https://app.example.com")


def _words(given: object) -> object:
    """The words of one text or of several, each of which may hold a list with commas or spaces."""
    texts = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(text, str) for text in texts):
        raise InvalidArgument(f"{given!r} is neither text nor a list of texts")
    return re.findall(r"[^,\s]+", ",".join(map(str, texts)))


def prompts_in(given: str | Iterable[str] | dict[str, str]) -> dict[str, str]:
    """Prompts by name, from one `NAME=TEXT` or several. Spaces at the end of the text are kept."""
    if isinstance(given, dict):
        return given
    entries = [str(entry).partition("=") for entry in (given if isinstance(given, list | tuple) else [given])]
    if wrong := [name + equals + text for name, equals, text in entries if not (name.strip() and equals)]:
        raise InvalidArgument(f"the prompt {wrong[0]!r:.100} must be NAME=TEXT, as in 'query=query: '")
    return {name.strip(): text for name, _, text in entries}


ANY_CASE = BeforeValidator(lambda given: given.lower() if isinstance(given, str) else given)

Size = Annotated[int, BeforeValidator(_size)]
Count = Annotated[int, Field(ge=1)]
Seconds = Annotated[float, BeforeValidator(lambda given: seconds_in(given))]
Timeout = Annotated[Seconds, Field(gt=0)]
Host = Annotated[str, AfterValidator(_host)]
Port = Annotated[int, BeforeValidator(lambda given: _port(given, DEFAULT_PORT))]
OptionalPort = Annotated[int | None, BeforeValidator(lambda given: _port(given, None))]
Folder = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
Secret = Annotated[str, AfterValidator(_secret)]
Name = Annotated[str, AfterValidator(check_name)]
Names = Annotated[tuple[Name, ...], BeforeValidator(_words)]
Prompts = Annotated[dict[str, str], BeforeValidator(prompts_in)]
Origins = Annotated[tuple[Annotated[str, AfterValidator(_origin)], ...], BeforeValidator(_words)]
