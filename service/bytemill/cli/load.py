"""`bytemill load`."""

import json
import os
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from bytemill.binding.machine import usable_cpus
from bytemill.cli import quantities
from bytemill.cli.columns import format_columns
from bytemill.cli.input_arguments import read_inputs
from bytemill.cli.load_display import format_figures, live_progress
from bytemill.cli.remote import ModelName, Parameters, TaskName, Token, Truncate, Url, Version, request_parameters
from bytemill.client.clients import DEFAULT_URL, Client
from bytemill.client.messages import tensor_specs
from bytemill.errors import InvalidArgument
from bytemill.loadtest.inputs import FREE_AXIS, MAX_WORDS, WORDS, check_batch, complete_inputs
from bytemill.loadtest.page import render_page
from bytemill.loadtest.plan import Level, Period, Target
from bytemill.loadtest.prepare import prepare_target
from bytemill.loadtest.results import Report, Thresholds
from bytemill.loadtest.runner import sweep
from bytemill.loadtest.tables import setup_rows
from bytemill.wire import datatype_of

THRESHOLD_MISSED = 3
INTERRUPTED = 130
MAX_CONNECTIONS = 10_000  # each is a thread
MAX_RATE = 1_000_000
STDOUT = Path("-")


def _latency_option(name: str) -> Any:
    return typer.Option(parser=quantities.milliseconds, metavar="TIME", help=f"Fail if {name} passes this, as in 50ms.")


def load(
    model: ModelName,
    *,
    concurrency: Annotated[
        str | None,
        typer.Option("--concurrency", "-c", metavar="LEVELS", help="Callers that send back to back.  [default: 8]"),
    ] = None,
    rate: Annotated[
        str | None, typer.Option("--rate", "-r", metavar="LEVELS", help="Requests a second, sent on a fixed schedule.")
    ] = None,
    duration: Annotated[
        float,
        typer.Option("--duration", "-d", parser=quantities.positive_seconds, metavar="TIME", help="Time per level."),
    ] = 10,
    warmup: Annotated[
        float, typer.Option(parser=quantities.seconds, metavar="TIME", help="Unrecorded load before each level.")
    ] = 1,
    timeout: Annotated[
        float, typer.Option(parser=quantities.positive_seconds, metavar="TIME", help="When a request counts as failed.")
    ] = 10,
    connections: Annotated[
        int, typer.Option(min=1, max=MAX_CONNECTIONS, metavar="N", help="With --rate, the most requests in flight.")
    ] = 256,
    processes: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Client processes.  [default: as needed, up to the CPUs]")
    ] = None,
    files: Annotated[
        list[str] | None,
        typer.Option(
            "--input",
            "-i",
            metavar="[NAME=]INPUT",
            help="A .npy, .npz, .txt, .jsonl or image file, or a text. May be repeated.",
        ),
    ] = None,
    batch: Annotated[
        int, typer.Option(min=1, metavar="N", help="Rows, sequences, texts or images in generated inputs.")
    ] = 1,
    words: Annotated[int, typer.Option(min=1, max=MAX_WORDS, metavar="N", help="Words in each text.")] = WORDS,
    shape: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=1,3,224,224", help=f"A generated input's shape; else free axes are {FREE_AXIS}."),
    ] = None,
    encoding: Annotated[
        Literal["binary", "json"] | None, typer.Option(help="Tensor format.  [default: binary, if offered]")
    ] = None,
    max_p50: Annotated[float | None, _latency_option("p50")] = None,
    max_p95: Annotated[float | None, _latency_option("p95")] = None,
    max_p99: Annotated[float | None, _latency_option("p99")] = None,
    max_error_rate: Annotated[
        float | None, typer.Option(parser=quantities.share, metavar="SHARE", help="Fail past this, as in 0.1% or 0.")
    ] = None,
    json_file: Annotated[
        Path | None, typer.Option("--json", metavar="FILE", help="Write the figures as JSON; - for standard output.")
    ] = None,
    html_file: Annotated[
        Path | None, typer.Option("--html", metavar="FILE", help="Write a report with a chart.")
    ] = None,
    task: TaskName = None,
    parameter: Parameters = None,
    truncate: Truncate = None,
    version: Version = None,
    url: Url = DEFAULT_URL,
    token: Token = None,
) -> None:
    """Measure a model's throughput and latency, on Bytemill or any other Open Inference Protocol server.

    Inputs are generated from the model's metadata. With --rate, latency counts from when a request was due, so a
    slow server cannot hide its queue. LEVELS is a number, a list (1,4,16) or a doubling range (1..64).
    TIME is as in 250ms, 10s or 2m. The exit code is 3 if any level misses a threshold or has no success.

    \b
    Examples:
      bytemill load resnet --concurrency 1..32 --html report.html
      bytemill load resnet --rate 50 --duration 1m --max-p99 100ms --max-error-rate 0
    """
    levels = _levels(concurrency, rate, connections)
    shapes = dict(map(quantities.named_shape, shape or []))
    limits = {"p50": max_p50, "p95": max_p95, "p99": max_p99}
    for path in filter(None, (json_file, html_file)):
        _check_writable(path)

    with Client(url, token=token) as client:
        server = client.server_metadata()
        specs = tensor_specs(client.metadata(model, version=version).get("inputs", []))
        inputs = complete_inputs(specs, read_inputs(files or [], specs), shapes, batch, words)
        check_batch(specs, inputs, batch)
        binary = encoding == "binary" if encoding else "binary_tensor_data" in server.get("extensions", [])
        parameters = request_parameters(truncate, inputs, task, parameter)
        target, answered_by = prepare_target(
            client, model, version, inputs, binary=binary, timeout=timeout, parameters=parameters
        )
    report = Report(
        url=str(client.http.base_url.copy_with(userinfo=b"")),
        model=model if version is None else f"{model} version {version}",
        version=answered_by if version is None else str(version),
        server=f"{server.get('name', 'a server')} {server.get('version', '')}".strip(),
        started=datetime.now().astimezone().isoformat(" ", "seconds"),
        encoding="binary" if binary else "json",
        inputs={name: f"{datatype_of(array.dtype)} {list(array.shape)}" for name, array in inputs.items()},
        request_bytes=len(target.body),
        window=Period(warmup, duration),
        thresholds=Thresholds({name: limit for name, limit in limits.items() if limit is not None}, max_error_rate),
    )
    finished = _run(report, target, levels, range(processes or 1, (processes or usable_cpus()) + 1))
    if report.steps:
        _publish(report, json_file, html_file)
    raise typer.Exit(INTERRUPTED if not finished else THRESHOLD_MISSED if report.failures() else 0)


def _levels(concurrency: str | None, rate: str | None, connections: int) -> list[Level]:
    if rate is not None and concurrency is not None:
        raise typer.BadParameter("give --rate or --concurrency, not both; --connections limits a rate's callers")
    if rate is not None:
        return [Level(connections, value) for value in quantities.levels(rate, "--rate", MAX_RATE)]
    counts = quantities.levels("8" if concurrency is None else concurrency, "--concurrency", MAX_CONNECTIONS)
    if any(count % 1 for count in counts):
        raise typer.BadParameter("must be whole numbers", param_hint="--concurrency")
    return [Level(int(count)) for count in counts]


def _check_writable(path: Path) -> None:
    """Refuse now what would otherwise lose a long test at its end."""
    if path != STDOUT and (path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK)):
        raise InvalidArgument(f"cannot write {path}: it must be a file in a folder that exists and is writable")


def _run(report: Report, target: Target, levels: list[Level], processes: range) -> bool:
    """Add each level's figures to the report. False if Ctrl-C cut that short."""
    typer.echo(format_columns(setup_rows(report)) + "\n", err=True)
    try:
        with live_progress(report.window) as watch:
            for step in sweep(target, levels, report.window, processes, watch):
                report.steps.append(step)
    except KeyboardInterrupt:
        typer.echo(f"interrupted after {len(report.steps)} of {len(levels)} levels", err=True)
        return False
    return True


def _publish(report: Report, json_file: Path | None, html_file: Path | None) -> None:
    typer.echo(format_figures(report), err=STDOUT in (json_file, html_file))
    for warning in report.warnings():
        typer.echo(f"warning: {warning}", err=True)
    for failure in report.failures():
        typer.echo(f"failed: {failure}", err=True)
    for path, text in ((json_file, json.dumps(report.to_json(), indent=2)), (html_file, render_page(report))):
        if path == STDOUT:
            typer.echo(text)
        elif path:
            path.write_text(text + "\n", encoding="utf-8")
