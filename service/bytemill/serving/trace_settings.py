"""Whether to trace, by the standard `OTEL_` variables, and what a transport says of a request. No library is loaded."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from bytemill.errors import InvalidArgument

_PROTOCOLS = ("http/protobuf", "grpc")


class SpanFacts(NamedTuple):
    """A request in its transport's terms."""

    name: str
    attributes: Mapping[str, Any]  # one that is None is left out
    headers: Mapping[str, Any]  # by lower-case name, among them the caller's `traceparent`


def wanted_exporters() -> list[str]:
    """Where traces go: any of `http/protobuf`, `grpc` and `console`. Without an endpoint or an exporter, nowhere."""
    if _variable("SDK_DISABLED") == "true":
        return []
    has_endpoint = _variable("EXPORTER_OTLP_TRACES_ENDPOINT") or _variable("EXPORTER_OTLP_ENDPOINT")
    names = _variable("TRACES_EXPORTER") or ("otlp" if has_endpoint else "none")
    return [_exporter(name.strip()) for name in names.split(",") if name.strip() not in ("none", "")]


def _exporter(name: str) -> str:
    if name == "console":
        return name
    if name != "otlp":
        raise InvalidArgument(f"OTEL_TRACES_EXPORTER holds {name!r}, but must be otlp, console or none")
    protocol = _variable("EXPORTER_OTLP_TRACES_PROTOCOL") or _variable("EXPORTER_OTLP_PROTOCOL") or _PROTOCOLS[0]
    if protocol not in _PROTOCOLS:
        raise InvalidArgument(f"OTEL_EXPORTER_OTLP_PROTOCOL is {protocol!r}, but must be {' or '.join(_PROTOCOLS)}")
    return protocol


def _variable(name: str) -> str:
    return os.environ.get(f"OTEL_{name}", "").strip().lower()
