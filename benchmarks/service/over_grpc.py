"""Requests a second, latency and the server's CPU time over gRPC, with h2load as the client on a CPU of its own."""

import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import grpc
import numpy as np

import bytemill
from bytemill.grpc.messages import INFERENCE, message_class
from bytemill.wire import datatype_of

from ..kernels.race import OURS, speed_ratio
from ..models import LEAST_COSINE, cosine
from ..report import Table, figure, with_progress
from ..settings import Settings
from .servers import bytemill_server, free_port, model_path
from .throughput import CONNECTIONS, DRAIN_SECONDS, TURN_SECONDS, TURNS, Feeds, Figures, place_models
from .triton import triton_server

PATH = f"/{INFERENCE}/ModelInfer"
PREFIX_BYTES = 5  # before each message on the wire: whether it is compressed, and its length


class Contender(NamedTuple):
    address: str
    pid: int

    def cpu_seconds(self) -> float:
        """Of the server and its children: Triton runs each model in a process of its own."""
        ticks = 0
        for path in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                fields = path.read_text().rpartition(")")[2].split()
                if self.pid in (int(path.parent.name), int(fields[1])):
                    ticks += int(fields[11]) + int(fields[12])
        return ticks / os.sysconf("SC_CLK_TCK")


def encode(model: str, feeds: Feeds) -> bytes:
    request = message_class("inference.ModelInferRequest")(model_name=model)
    for name, tensor in feeds.items():
        request.inputs.add(name=name, datatype=datatype_of(tensor.dtype), shape=tensor.shape)
        request.raw_input_contents.append(tensor.tobytes())
    return bytes(request.SerializeToString())


def checked_reply_size(name: str, contender: Contender, request: bytes, expected: np.ndarray) -> int:
    with grpc.insecure_channel(contender.address, [("grpc.enable_http_proxy", 0)]) as channel:
        reply = channel.unary_unary(PATH)(request, timeout=60, wait_for_ready=True)
    (raw,) = message_class("inference.ModelInferResponse").FromString(reply).raw_output_contents
    if not cosine(np.frombuffer(raw, expected.dtype).reshape(expected.shape), expected) >= LEAST_COSINE:
        raise SystemExit(f"The {name} server's answer over gRPC is not the one computed in process")
    return len(reply)


def load_with_h2load(contender: Contender, request: bytes, reply_size: int, settings: Settings) -> Figures:
    """h2load does not read gRPC's status. A refusal has no message, so the bytes received show that all succeeded."""
    with tempfile.TemporaryDirectory() as folder:
        body, log = Path(folder, "body"), Path(folder, "log")
        body.write_bytes(len(request).to_bytes(PREFIX_BYTES, "big") + request)
        flags = [f"--clients={CONNECTIONS}", f"--duration={TURN_SECONDS}", f"--data={body}", f"--log-file={log}"]
        flags += ["--header=content-type: application/grpc", "--header=te: trailers"]
        pinned = ["taskset", "--cpu-list", str(settings.cpus[-1])]
        before = contender.cpu_seconds()
        printed = subprocess.check_output([*pinned, "h2load", *flags, f"http://{contender.address}{PATH}"], text=True)
        spent = contender.cpu_seconds() - before
        microseconds = [int(line.split()[2]) for line in log.read_text().splitlines()]
    (received,) = re.findall(r"\((\d+)\) data", printed)
    if not microseconds or int(received) < len(microseconds) * (PREFIX_BYTES + reply_size):
        raise SystemExit(f"Calls to {contender.address} failed:\n{printed}")
    time.sleep(DRAIN_SECONDS)
    p50, p99 = np.percentile(microseconds, (50, 99)) / 1000
    return {"/s": len(microseconds) / TURN_SECONDS, "p50": p50, "p99": p99, "CPU": 1000 * spent / len(microseconds)}


def race(folder: Path, models: Mapping[str, Feeds], contenders: Mapping[str, Contender], settings: Settings) -> Table:
    table = Table(
        "grpc",
        f"gRPC calls a second over {CONNECTIONS} connections. Latency, and the server's CPU time for each call, are in "
        "milliseconds.",
    )
    for model in with_progress([model for model in models if settings.wants(model)], table.title):
        request = encode(model, models[model])
        (expected,) = bytemill.load(model_path(folder, model)).run(models[model]).values()
        sizes = {name: checked_reply_size(name, one, request, expected) for name, one in contenders.items()}
        turns = [
            {name: load_with_h2load(one, request, sizes[name], settings) for name, one in contenders.items()}
            for _ in range(TURNS)
        ]
        medians = {
            f"{name} {key}": statistics.median(turn[name][key] for turn in turns)
            for name, figures in turns[0].items()
            for key in figures
        }
        cells = {"Request": model} | {column: figure(value) for column, value in medians.items()}
        table.add(cells, speed_ratio({name: 1 / medians[f"{name} /s"] for name in contenders}))
    return table


def run(settings: Settings) -> Iterator[Table]:
    if not shutil.which("h2load") or len(settings.cpus) <= settings.threads:
        needs = "h2load (apt-get install nghttp2-client) and one CPU more than --threads"
        print(f"Skipping grpc: it needs {needs}", file=sys.stderr)
        return
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        models = place_models(folder, settings)
        ours = stack.enter_context(bytemill_server(folder, "--grpc-port", str(port := free_port())))
        contenders = {OURS: Contender(f"127.0.0.1:{port}", ours.pid)}
        if settings.triton:
            theirs = stack.enter_context(triton_server(settings.triton, folder, settings.threads, port := free_port()))
            contenders["triton"] = Contender(f"127.0.0.1:{port}", theirs.pid)
        table = race(folder, models, contenders, settings)
    yield table
