"""Parsers for the values that `bytemill serve` takes, as people type them. A default arrives already parsed."""

import math
import re
from contextlib import suppress

import httpx
import typer

from bytemill.cli.quantities import NUMBER
from bytemill.serving.names import check_name

_DEFAULT_PORT = 8000


def size(text: str | int) -> int:
    """Bytes, from `512MiB`, `512Mi`, `1.5 GB` or `1000000`. A unit with an `i` is a power of 1024."""
    if match := re.fullmatch(rf"{NUMBER}\s*(?:([kmgt])(i?))?b?", str(text).strip().lower()):
        number, prefix, binary = match.groups()
        scale: int = (1024 if binary else 1000) ** ("kmgt".index(prefix) + 1 if prefix else 0)
        if 1 <= (value := float(number) * scale) < 2**63:
            return int(value)
    raise typer.BadParameter(f"{text!r} is not a size above 0, such as 512MiB or 2GB")


def amount(text: str | float) -> float:
    """A positive number, such as `1e12`."""
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not value > 0:
        raise typer.BadParameter(f"{text!r} is not a number above 0, such as 1e12")
    return value


def port(text: str | int) -> int:
    """A port. Beside a Service named bytemill, Kubernetes sets BYTEMILL_PORT to a URL that is not meant for us."""
    text = str(text).strip()
    if text.startswith("tcp://"):
        return _DEFAULT_PORT
    if not re.fullmatch("[0-9]{1,5}", text) or int(text) > 65535:
        raise typer.BadParameter(f"{text!r} is not a port from 0 to 65535")
    return int(text)


def grpc_port(text: str) -> int | None:
    """As `port`. Beside a Service named bytemill-grpc, Kubernetes sets BYTEMILL_GRPC_PORT to a URL."""
    return None if text.strip().startswith("tcp://") else port(text)


def origins(given: list[str] | None) -> tuple[str, ...]:
    """Origins as a browser writes them, from a flag that may be repeated and may hold a list."""
    return tuple(text if text == "*" else _origin(text) for text in _listed(given))


def secret(text: str) -> str:
    """A token, without the newline that a file of secrets leaves on it."""
    if not re.fullmatch("[ -~]+", text := text.strip()):
        raise typer.BadParameter("must be printable ASCII, and not empty")
    return text


def names(given: list[str] | None) -> tuple[str, ...]:
    """Model names, from a flag that may be repeated and may hold a list."""
    return tuple(map(check_name, _listed(given)))


def _listed(given: list[str] | None) -> list[str]:
    return re.findall(r"[^,\s]+", ",".join(given or ()))


def _origin(text: str) -> str:
    with suppress(httpx.InvalidURL):
        url = httpx.URL(text.lower())
        if url.scheme and url.host and url.raw_path == b"/" and "*" not in text:
            return f"{url.scheme}://{url.netloc.decode()}"
    raise typer.BadParameter(f"{text!r} is not an origin, such as https://app.example.com", param_hint="--cors-origin")
