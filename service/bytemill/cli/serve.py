"""`bytemill serve`."""

import json
import os
import sys
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import platformdirs
import typer

from bytemill.binding import machine
from bytemill.cli import serve_values as values
from bytemill.cli.quantities import positive_seconds, seconds
from bytemill.cli.serve_source import with_model_prepared
from bytemill.conversion.sources.names import parse_hub_name
from bytemill.errors import InvalidArgument
from bytemill.server.start import run_server
from bytemill.serving import logs
from bytemill.serving.examples import EDGES_REQUEST
from bytemill.serving.names import check_name
from bytemill.serving.settings import Settings, default_request_memory, format_size
from bytemill.wire.messages import MAX_STRINGS


class LogFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


def _option(flag: str, metavar: str | None, description: str, *aliases: str, **details: Any) -> Any:
    """Every flag is also a variable."""
    variable = "BYTEMILL_" + flag.removeprefix("--").replace("-", "_").upper()
    return typer.Option(
        flag, *aliases, envvar=variable, show_envvar=False, metavar=metavar, help=description, **details
    )


def _size(flag: str, description: str, default: str) -> Any:
    return _option(flag, "SIZE", f"{description}  [default: {default}]", parser=values.size, show_default=False)


def _time(flag: str, description: str, *, zero: bool = False) -> Any:
    return _option(flag, "SECONDS", description, parser=seconds if zero else positive_seconds)


def serve(
    repository: Annotated[
        Path | None,
        typer.Argument(
            metavar="REPOSITORY",
            envvar="BYTEMILL_REPOSITORY",
            show_envvar=False,
            help="A folder of <name>/<version>/model.onnx, one ONNX file, a Hugging Face folder, or hf://owner/name."
            "  [default: in your data folder]",
        ),
    ] = None,
    examples: Annotated[bool, _option("--examples", None, "Also serve a small built-in model for each layer.")] = False,
    model_name: Annotated[
        str | None, _option("--model-name", "NAME", "The name, where REPOSITORY holds one model.", "--model_name")
    ] = None,
    host: Annotated[str, _option("--host", "ADDRESS", "The address to listen on; 0.0.0.0 for all.")] = Settings.host,
    port: Annotated[
        int, _option("--port", "PORT", "The port; 0 for any free one.", parser=values.port)
    ] = Settings.port,
    grpc_port: Annotated[
        int | None, _option("--grpc-port", "PORT", "Also serve gRPC, on this port.", parser=values.grpc_port)
    ] = None,
    workers: Annotated[int, _option("--workers", "N", "Server processes.", min=1, max=256)] = Settings.workers,
    threads: Annotated[
        int | None, _option("--threads", "N", "Compute threads, over all workers.  [default: the usable CPUs]", min=1)
    ] = None,
    memory_budget: Annotated[
        int | None, _size("--memory-budget", "Memory for weights and plans, over all workers.", "half the limit")
    ] = None,
    preload: Annotated[
        list[str] | None, _option("--preload", "NAMES", "Models to load before reporting ready, or 'all'.")
    ] = None,
    pin: Annotated[list[str] | None, _option("--pin", "NAMES", "Models to preload and never evict, or 'all'.")] = None,
    cache_dir: Annotated[
        Path | None, _option("--cache-dir", "DIR", "Where packed weights are kept.  [default: in your cache folder]")
    ] = None,
    cache_size: Annotated[
        int, _size("--cache-size", "The most that the cache folder holds.", "4GiB")
    ] = Settings.cache_size,
    max_request_size: Annotated[
        int, _size("--max-request-size", "The largest body, inflated.", "64MiB")
    ] = Settings.max_request_size,
    max_model_size: Annotated[int, _size("--max-model-size", "The largest upload.", "2GiB")] = Settings.max_model_size,
    max_request_memory: Annotated[
        int | None,
        _size("--max-request-memory", "Memory for a worker's running requests.", "1/8 of the limit, up to 1GiB"),
    ] = None,
    max_request_work: Annotated[
        float, _option("--max-request-work", "N", "The most operations in one request.", parser=values.amount)
    ] = Settings.max_request_work,
    max_texts: Annotated[
        int, _option("--max-texts", "N", "The most texts in one request.", min=1, max=MAX_STRINGS)
    ] = Settings.max_texts,
    max_image_pixels: Annotated[
        int, _option("--max-image-pixels", "N", "The most pixels in one image file.", min=1)
    ] = Settings.max_image_pixels,
    max_queue: Annotated[
        int, _option("--max-queue", "N", "Requests in flight, over all workers.", min=1)
    ] = Settings.max_queue,
    max_queue_size: Annotated[
        int | None,
        _size("--max-queue-size", "The bytes of their bodies and replies.", "1/8 of the limit, up to 512MiB"),
    ] = None,
    stall_timeout: Annotated[
        float, _time("--stall-timeout", "Drop a client that stops sending or reading.")
    ] = Settings.stall_timeout,
    keep_alive: Annotated[
        float, _time("--keep-alive", "Close a connection that is idle for this long.")
    ] = Settings.keep_alive,
    drain_delay: Annotated[
        float, _time("--drain-delay", "After SIGTERM, keep taking requests.", zero=True)
    ] = Settings.drain_delay,
    drain_timeout: Annotated[
        float, _time("--drain-timeout", "Then wait for those in flight.", zero=True)
    ] = Settings.drain_timeout,
    admin_token: Annotated[
        str | None, _option("--admin-token", "TOKEN", "The token for changing models.", parser=values.secret)
    ] = None,
    api_key: Annotated[
        str | None, _option("--api-key", "KEY", "The token for everything else, except health.", parser=values.secret)
    ] = None,
    cors_origin: Annotated[
        list[str] | None, _option("--cors-origin", "ORIGIN", "A site whose pages may call inference, or '*'.")
    ] = None,
    access_log: Annotated[bool, _option("--access-log", None, "Log every request, not only refusals.")] = False,
    log_format: Annotated[
        LogFormat | None,
        _option("--log-format", "text|json", "[default: text on a terminal, else json]", case_sensitive=False),
    ] = None,
) -> None:
    """Serve models over HTTP and gRPC, by the Open Inference Protocol (KServe v2, as Triton does).

    Every flag is also a variable: BYTEMILL_MEMORY_BUDGET, BYTEMILL_REPOSITORY. "The limit" is the cgroup's memory
    limit, or else the machine's memory.

    \b
    Examples:
      bytemill serve --examples
      bytemill serve model.onnx
      bytemill serve hf://sentence-transformers/all-MiniLM-L6-v2
      bytemill serve models --host 0.0.0.0 --memory-budget 512MiB --admin-token "$TOKEN"
    """
    machine.isa()  # a wrong BYTEMILL_ISA is an error now, not at the first request
    logs.configure(as_json=log_format == LogFormat.JSON if log_format else not sys.stderr.isatty())
    given: dict[str, Any] = {  # these have defaults that depend on the machine
        "threads": threads,
        "cache_dir": cache_dir and cache_dir.expanduser().absolute(),
        "memory_budget": memory_budget,
        "max_queue_size": max_queue_size,
    }
    settings = Settings(
        repository=_repository(repository),
        model_name=model_name and check_name(model_name),
        examples=examples,
        host=host.strip().strip("[]"),
        port=port,
        grpc_port=grpc_port,
        cors_origin=values.origins(cors_origin),
        workers=workers,
        cache_size=cache_size,
        preload=values.names(preload),
        pin=values.names(pin),
        max_request_size=max_request_size,
        max_model_size=max_model_size,
        max_request_memory=max_request_memory or default_request_memory(workers),
        max_request_work=max_request_work,
        max_texts=max_texts,
        max_image_pixels=max_image_pixels,
        max_queue=max_queue,
        stall_timeout=stall_timeout,
        keep_alive=max(1, round(keep_alive)),
        drain_delay=drain_delay,
        drain_timeout=drain_timeout,
        admin_token=admin_token,
        api_key=api_key,
        access_log=access_log,
        **{name: value for name, value in given.items() if value},
    )
    title = parse_hub_name(settings.repository) or settings.repository
    run_server(with_model_prepared(settings), partial(_announce, settings, str(title)))
    logs.flush()
    os._exit(0)  # without waiting for threads that still compute for abandoned requests


def _repository(given: Path | None) -> Path:
    if given and parse_hub_name(given):
        return given
    path = (given or platformdirs.user_data_path("bytemill") / "models").expanduser().absolute()
    if path.exists():
        return path
    if given and (path.suffix == ".onnx" or not path.parent.is_dir()):
        raise InvalidArgument(f"there is no file or folder {given}; give a folder of models, or an ONNX file")
    path.mkdir(parents=True, exist_ok=True)
    if given:  # it may be a typing error
        logs.warning("the repository did not exist, so it was made empty", path=path)
    return path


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
