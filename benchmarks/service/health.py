"""How long a health check waits while the server is busy."""

import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from ..networks import images, network_file
from ..report import Table, figure, with_progress
from ..settings import Settings
from ..timing import seconds_of
from .memory import DEPTH, place_dense_model, place_network
from .servers import Server, bytemill_server, infer_request

SECONDS, CLIENTS, JSON_ROWS = 4, 24, 5000


def slowest_check(server: Server, work: Callable[[], object], clients: int) -> float:
    """Seconds, while each of the clients repeats the work."""
    deadline, waits = time.monotonic() + SECONDS, []

    def repeat() -> None:
        while time.monotonic() < deadline:
            work()

    with ThreadPoolExecutor(clients) as threads:
        busy = [threads.submit(repeat) for _ in range(clients)]
        while not all(client.done() for client in busy):
            waits.append(seconds_of(lambda: server.http.get("/v2/health/ready").raise_for_status()))
            time.sleep(0.01)
    for client in busy:
        client.result()
    return max(waits)


def upload(server: Server, file: Path) -> None:
    """The same file would be found in the cache, so each copy gets a `doc_string` of its own."""
    stamp = str(time.time_ns()).encode()
    body = file.read_bytes() + b"\x32" + bytes([len(stamp)]) + stamp
    server.http.put("/v2/repository/models/uploaded", content=body).raise_for_status()


def run(settings: Settings) -> list[Table]:
    table = Table("health", f"The slowest answer of /v2/health/ready in {SECONDS} seconds. The target is 1000 ms.")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        resnet = place_network(folder, "resnet50", settings)
        place_dense_model(folder, 0, mib=1)
        rows = np.resize(images(1), (JSON_ROWS, DEPTH))
        large = infer_request("dense-0", {"a": rows}, binary=False)
        floats = network_file("resnet50", "fp32", settings.output)
        with bytemill_server(folder) as server:
            loads = {
                f"{CLIENTS} clients ask ResNet-50": (partial(resnet.ask, server), CLIENTS),
                f"2 clients send {len(large.body) >> 20} MiB of JSON": (
                    lambda: server.http.post(large.path, content=large.body).raise_for_status(),
                    2,
                ),
                "A float32 ResNet-50 is uploaded and packed": (partial(upload, server, floats), 1),
            }
            for load in with_progress([load for load in loads if settings.wants(load)], table.title):
                table.add({"While": load, "ms": figure(1e3 * slowest_check(server, *loads[load]))})
    return [table]
