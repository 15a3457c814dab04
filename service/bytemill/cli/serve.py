"""`bytemill serve`. Its flags are made from the fields of `Settings`."""

import inspect
import json
import os
import sys
from functools import partial
from typing import Annotated, Any, get_origin

import typer
from pydantic.fields import FieldInfo

from bytemill.binding import machine
from bytemill.cli.serve_sources import with_sources
from bytemill.conversion.sources.names import parse_hub_name
from bytemill.server.start import run_server
from bytemill.serving.examples import EDGES_REQUEST
from bytemill.serving.setting_types import Flag
from bytemill.serving.settings import BadSetting, Settings, format_size
from bytemill.serving.telemetry import logs

_ARGUMENT = "repository"  # the one setting that is given without a flag


def serve(context: typer.Context, **typed: Any) -> None:
    """Serve models over HTTP and gRPC, by the Open Inference Protocol (KServe v2, as Triton does).

    Every flag is also a variable: BYTEMILL_MEMORY_BUDGET, BYTEMILL_REPOSITORY. "The limit" is the cgroup's memory
    limit, or else the machine's memory.

    \b
    Examples:
      bytemill serve --examples
      bytemill serve model.onnx
      bytemill serve hf://sentence-transformers/all-MiniLM-L6-v2 rerank=hf://cross-encoder/ms-marco-MiniLM-L6-v2
      bytemill serve models --host 0.0.0.0 --memory-budget 512MiB --admin-token "$TOKEN"
    """
    machine.isa()  # a wrong BYTEMILL_ISA is an error now, not at the first request
    settings, arguments = _settings(context, typed)
    logs.configure(as_json=settings.log_format == "json" if settings.log_format else not sys.stderr.isatty())
    title = ", ".join(arguments) or str(parse_hub_name(settings.repository) or settings.repository)
    run_server(with_sources(settings, arguments), partial(_announce, settings, title))
    logs.flush()
    os._exit(0)  # without waiting for threads that still compute for abandoned requests


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _variable(name: str) -> str:
    return "BYTEMILL_" + name.upper()


def _parameter(name: str, field: FieldInfo) -> inspect.Parameter:
    """A setting as typer wants it. It collects only text, so that `Settings` alone parses and checks."""
    flag = next(note for note in field.metadata if isinstance(note, Flag))
    default = flag.default
    if default is None and flag.metavar and field.default not in (None, ()):
        default = format_size(field.default) if flag.metavar == "SIZE" else str(field.default)
    details: dict[str, Any] = {
        "envvar": _variable(name),
        "metavar": flag.metavar,
        "help": flag.help if default is None else f"{flag.help}  [default: {default}]",
        "show_envvar": False,
        "show_default": False,
    }
    declared = typer.Argument(**details) if name == _ARGUMENT else typer.Option(_flag(name), *flag.aliases, **details)
    is_repeatable = name == _ARGUMENT or get_origin(field.annotation) in (tuple, dict)
    kind = bool if field.annotation is bool else list[str] if is_repeatable else str
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, declared])


vars(serve)["__signature__"] = inspect.Signature(
    [
        inspect.signature(serve).parameters["context"],
        *(_parameter(name, field) for name, field in Settings.model_fields.items() if name != "sources"),
    ]
)


def _settings(context: typer.Context, typed: dict[str, Any]) -> tuple[Settings, list[str]]:
    """Also the sources on the command line."""
    sources = {name: source.name for name in typed if (source := context.get_parameter_source(name))}
    given = {name: typed[name] for name, source in sources.items() if source == "COMMANDLINE"}
    if arguments := given.pop(_ARGUMENT, None) or []:
        given[_ARGUMENT] = arguments[0]  # until `with_sources` has looked at them all
    # Read again, because typer would cut the variable of a repeatable flag at its spaces.
    inherited = {name: os.environ[_variable(name)] for name, source in sources.items() if source == "ENVIRONMENT"}
    try:
        return Settings(**given, **inherited), arguments
    except BadSetting as error:
        origin = _variable if error.name in inherited else _flag
        raise typer.BadParameter(error.reason, param_hint=origin(error.name)) from None


def _announce(settings: Settings, title: str, port: int, grpc_port: int | None) -> None:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
    address = f"[{host}]" if ":" in host else host
    url = f"http://{address}:{port}"
    everywhere = "" if host == settings.host else " and every other address"
    lines = [
        f"Bytemill is serving {title} on {url}{everywhere}",
        f"  {machine.isa()}, threads: {settings.threads}, workers: {settings.workers}, "
        f"memory budget: {format_size(settings.memory_budget)}",
        f"  The API is described at {url}/docs",
    ]
    if grpc_port is not None:
        lines.append(f"  gRPC is on {address}:{grpc_port}")
    if settings.examples:
        key = ' -H "Authorization: Bearer $BYTEMILL_API_KEY"' if settings.api_key else ""
        curl = f"curl{key} {url}/v2/models/edges/infer -d '{json.dumps(EDGES_REQUEST, separators=(',', ':'))}'"
        lines += ["", "Find the edge in a 3x4 image:", f"  {curl}", ""]
    typer.echo("\n".join(lines))
