"""What a server costs with thousands of models in memory, beside one with a few."""

import os
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import bytemill

from ..report import Table, figure
from ..settings import Settings
from ..timing import seconds_of
from .servers import Request, Server, bytemill_server, infer_request, model_path

COUNTS, TIMED_LOADS, IDLE_SECONDS, WIDTH = (100, 5000), 90, 10, 16
NOTE = (
    f"Each model has weights of its own. A load is the server's CPU time for a first request, over the last "
    f"{TIMED_LOADS}. The last column is the slowest inference request during the scrape of /metrics."
)


def cpu_seconds(server: Server) -> float:
    fields = Path(f"/proc/{server.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def place_model(folder: Path, number: int) -> Request:
    bytemill.GemmF16(np.random.default_rng(number).standard_normal((WIDTH, WIDTH), np.float32)).save(
        model_path(folder, f"m{number}")
    )
    return infer_request(f"m{number}", {"a": np.ones((1, WIDTH), np.float32)})


def cpu_for_answers(server: Server, requests: list[Request]) -> float:
    before = cpu_seconds(server)
    for request in requests:
        server.answer(request)
    return cpu_seconds(server) - before


def measure(server: Server, requests: list[Request]) -> dict[str, float]:
    cpu_for_answers(server, requests[:-TIMED_LOADS])
    load = cpu_for_answers(server, requests[-TIMED_LOADS:]) / TIMED_LOADS
    if f"bytemill_resident_models {len(requests)}.0" not in server.http.get("/metrics").text:
        raise SystemExit(f"The server does not hold all {len(requests)} models")
    before = cpu_seconds(server)
    time.sleep(IDLE_SECONDS)
    idle = (cpu_seconds(server) - before) / IDLE_SECONDS
    with ThreadPoolExecutor(1) as scraper:
        scrape, waits = scraper.submit(seconds_of, lambda: server.http.get("/metrics").raise_for_status()), []
        while not (waits and scrape.done()):
            waits.append(seconds_of(partial(server.answer, requests[0])))
    milliseconds = {"Load": load, "Scrape": scrape.result(), "Request": max(waits)}
    return {"Idle, % of a core": 100 * idle} | {f"{name}, ms": 1e3 * time for name, time in milliseconds.items()}


def run(settings: Settings) -> Iterator[Table]:
    table = Table("many_models", NOTE)
    with settings.on_all_cpus():  # so that the client does not wait for the server's CPU
        for count in COUNTS:
            with tempfile.TemporaryDirectory() as name:
                requests = [place_model(Path(name), number) for number in range(count)]
                with bytemill_server(Path(name)) as server:
                    cells = {column: figure(value) for column, value in measure(server, requests).items()}
            table.add({"Models in memory": str(count), **cells})
    yield table
