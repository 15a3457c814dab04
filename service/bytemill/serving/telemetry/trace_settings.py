"""Whether to trace, by the standard `OTEL_` variables, and what a transport says of a request. No library is loaded."""

import os
from collections.abc import Mapping
from importlib import metadata
from typing import Any, NamedTuple

from bytemill.serving.telemetry import logs

_PROTOCOLS, _COMPRESSIONS = ("http/protobuf", "grpc"), ("gzip", "deflate", "none")
_CHOICES: dict[str, tuple[str, ...]] = {
    "TRACES_EXPORTER": ("otlp", "console", "none"),
    "EXPORTER_OTLP_PROTOCOL": _PROTOCOLS,
    "EXPORTER_OTLP_TRACES_PROTOCOL": _PROTOCOLS,
    "EXPORTER_OTLP_COMPRESSION": _COMPRESSIONS,
    "EXPORTER_OTLP_TRACES_COMPRESSION": _COMPRESSIONS,
}


class SpanFacts(NamedTuple):
    """A request in its transport's terms."""

    name: str
    attributes: Mapping[str, Any]  # one that is None is left out
    headers: Mapping[str, Any]  # by lower-case name, among them the caller's `traceparent`


def ignore_unknown_values() -> None:
    """Warn of each choice that cannot be honoured, and take it out of its variable, as OpenTelemetry specifies.

    Call this before FastAPI is imported, which fails if a propagator is named that is not installed.
    """
    choices = dict(_CHOICES)
    if _variable("PROPAGATORS"):
        choices["PROPAGATORS"] = ("none", *metadata.entry_points(group="opentelemetry_propagator").names)
    for name, known in choices.items():
        if unknown := [value for value in _listed(name) if value not in known]:
            logs.warning("value ignored", variable=f"OTEL_{name}", value=",".join(unknown), choices=sorted(known))
            if rest := [value for value in _listed(name) if value in known]:
                os.environ[f"OTEL_{name}"] = ",".join(rest)
            else:
                del os.environ[f"OTEL_{name}"]


def wanted_exporters() -> list[str]:
    """Where traces go: any of `http/protobuf`, `grpc` and `console`. Without an endpoint or an exporter, nowhere."""
    if _variable("SDK_DISABLED") == "true":
        return []
    has_endpoint = _variable("EXPORTER_OTLP_TRACES_ENDPOINT") or _variable("EXPORTER_OTLP_ENDPOINT")
    protocol = _variable("EXPORTER_OTLP_TRACES_PROTOCOL") or _variable("EXPORTER_OTLP_PROTOCOL") or _PROTOCOLS[0]
    names = _listed("TRACES_EXPORTER") or ["otlp" if has_endpoint else "none"]
    return [protocol if name == "otlp" else name for name in names if name != "none"]


def _listed(name: str) -> list[str]:
    return _variable(name).replace(",", " ").split()


def _variable(name: str) -> str:
    return os.environ.get(f"OTEL_{name}", "").strip().lower()
