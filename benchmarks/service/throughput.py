"""Requests a second and their latency over HTTP, with wrk as the client on a CPU of its own."""

import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path

import bytemill
from bytemill.tensors import Array

from ..kernels.race import OURS, speed_ratio
from ..kernels.suites import gemm
from ..models import LEAST_COSINE, cosine
from ..networks import images, network_file
from ..peers.onnx_layers import gemm_model
from ..report import Table, figure, with_progress
from ..settings import Settings
from .servers import Request, Server, bytemill_server, infer_request, model_path
from .triton import triton_server

CONNECTIONS, TURNS, TURN_SECONDS = 8, 3, 2
DRAIN_SECONDS = 0.4  # for the requests that wrk left behind
Feeds = dict[str, Array]
Figures = dict[str, float]


def place_models(folder: Path, settings: Settings) -> dict[str, Feeds]:
    dense, dense_feeds = gemm_model(gemm(1, 512, 512))
    model_path(folder, "dense-512x512").write_bytes(dense)
    shutil.copy(network_file("mobilenetv2", "int8", settings.output), model_path(folder, "mobilenetv2-int8"))
    return {"dense-512x512": dense_feeds, "mobilenetv2-int8": {"image": images(1)}}


def can_run_wrk(part: str, settings: Settings) -> bool:
    if shutil.which("wrk") and len(settings.cpus) > settings.threads:
        return True
    print(f"Skipping {part}: it needs wrk (apt-get install wrk) and one CPU more than --threads", file=sys.stderr)
    return False


def load_with_wrk(
    server: Server,
    request: Request,
    settings: Settings,
    connections: int = CONNECTIONS,
    body_per_line: bool = False,
) -> Figures:
    with tempfile.NamedTemporaryFile() as body:
        Path(body.name).write_bytes(request.body)
        flags = ["--threads=1", f"--connections={connections}", f"--duration={TURN_SECONDS}", "--timeout=10"]
        script = [
            "--script",
            Path(__file__).with_name("post.lua"),
            server.http.base_url.join(request.path),
            "--",
            body.name,
        ]
        form = ["lines"] if body_per_line else [] if request.header_length is None else [request.header_length]
        command = ["taskset", "--cpu-list", settings.cpus[-1], "wrk", *flags, *script, *form]
        printed = subprocess.check_output([str(word) for word in command], text=True)
    figures: Figures = json.loads(printed.splitlines()[-1])
    if figures["failures"] or not figures["per_second"]:
        raise SystemExit(f"Requests to {request.path} failed:\n{printed}")
    time.sleep(DRAIN_SECONDS)
    return figures


def race_request(
    table: Table,
    row: str,
    request: Request,
    servers: Mapping[str, Server],
    settings: Settings,
) -> None:
    turns = [{name: load_with_wrk(server, request, settings) for name, server in servers.items()} for _ in range(TURNS)]
    cells, seconds = {"Request": row}, {}
    for name in servers:
        rate, p50, p99 = (
            statistics.median(turn[name][key] for turn in turns) for key in ("per_second", "p50_ms", "p99_ms")
        )
        cells |= {f"{name} /s": figure(rate), f"{name} p50": figure(p50), f"{name} p99": figure(p99)}
        seconds[name] = 1 / rate
    table.add(cells, speed_ratio(seconds))


def race_servers(folder: Path, models: Mapping[str, Feeds], servers: Mapping[str, Server], settings: Settings) -> Table:
    table = Table("serving", f"Requests a second over {CONNECTIONS} connections, and their latency in milliseconds.")
    if "triton" in servers:
        table.note += " Triton runs ONNX Runtime in its Python backend with metrics off; Bytemill's are on."
    rows = [(model, form) for model in models for form in ("binary", "JSON") if settings.wants(f"{model}, {form}")]
    for model, form in with_progress(rows, table.title):
        request = infer_request(model, models[model], binary=form == "binary")
        (expected,) = bytemill.load(model_path(folder, model)).run(models[model]).values()
        for name, server in servers.items():
            if not cosine(server.answer(request), expected) >= LEAST_COSINE:
                raise SystemExit(f"The {name} server's answer from {model} is not the one computed in process")
        race_request(table, f"{model}, {form}", request, servers, settings)
    return table


def run(settings: Settings) -> Iterator[Table]:
    if not can_run_wrk("serving", settings):
        return
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        models = place_models(folder, settings)
        servers = {OURS: stack.enter_context(bytemill_server(folder))}
        if settings.triton:
            servers["triton"] = stack.enter_context(triton_server(settings.triton, folder, settings.threads))
        table = race_servers(folder, models, servers, settings)
    yield table
