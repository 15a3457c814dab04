"""How long a health check waits while the server is busy."""

import io
import shutil
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import httpx
import numpy as np
from PIL import Image

from ..networks import images, network_file
from ..report import Table, figure, with_progress
from ..settings import Settings
from ..timing import seconds_of
from .memory import DEPTH, place_dense_model, place_network
from .photos import model_files
from .servers import Server, bytemill_server, infer_request, model_path

SECONDS, CLIENTS, JSON_ROWS, PNG_SHAPE = 4, 24, 5000, (6000, 10_000, 4)


def check_until(url: str, deadline: float) -> float:
    waits = []
    with httpx.Client(base_url=url, timeout=60, trust_env=False) as http:
        http.get("/v2/health/live")
        while not waits or time.monotonic() < deadline:
            waits.append(seconds_of(lambda: http.get("/v2/health/ready").raise_for_status()))
            time.sleep(0.01)
    return max(waits)


def slowest_check(server: Server, work: Callable[[], object], clients: int) -> float:
    """Seconds, while each of the clients repeats the work. Another process checks, or it would wait for their GIL."""
    work()
    deadline = time.monotonic() + SECONDS

    def repeat() -> None:
        while time.monotonic() < deadline:
            work()

    with ProcessPoolExecutor(1) as checker, ThreadPoolExecutor(clients) as threads:
        slowest = checker.submit(check_until, str(server.http.base_url), deadline)
        for client in [threads.submit(repeat) for _ in range(clients)]:
            client.result()
        return slowest.result()


def large_png() -> bytes:
    Image.fromarray(np.resize(np.arange(251, dtype=np.uint8), PNG_SHAPE)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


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
        shutil.copy(model_files("resnet-50", settings)[0], model_path(folder, "photos"))
        with bytemill_server(folder) as server:

            def post(path: str, body: bytes) -> None:
                server.http.post(path, content=body).raise_for_status()

            loads = {
                f"{CLIENTS} clients ask ResNet-50": (partial(resnet.ask, server), CLIENTS),
                f"2 clients send {len(large.body) >> 20} MiB of JSON": (partial(post, large.path, large.body), 2),
                "A client sends a 60-megapixel PNG": (partial(post, "/v2/models/photos/classify", large_png()), 1),
                "A float32 ResNet-50 is uploaded and packed": (partial(upload, server, floats), 1),
            }
            for load in with_progress([load for load in loads if settings.wants(load)], table.title):
                table.add({"While": load, "ms": figure(1e3 * slowest_check(server, *loads[load]))})
    return [table]
