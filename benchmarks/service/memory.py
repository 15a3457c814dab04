"""Whether a server keeps to its memory budget."""

import shutil
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

import bytemill
from bytemill.tensors import Array

from ..networks import images, network_file
from ..report import Table, figure, with_progress
from ..settings import Settings
from .servers import Request, Server, bytemill_server, infer_request, model_path

BUDGET_MIB, MODEL_MIB, CLIENTS = 48, 4, 4
BUDGET = ("--memory-budget", f"{BUDGET_MIB}MiB")
CYCLES, WARM_CYCLES = 200, 20
ALLOCATOR_NOISE_MIB = 2
DEPTH = 1024


class Outcome(NamedTuple):
    measured: float
    limit: float
    unit: str
    limit_is: str


class Question(NamedTuple):
    """A request whose right answer is known."""

    request: Request
    expected: Array

    def ask(self, server: Server) -> None:
        if not np.array_equal(server.answer(self.request), self.expected):
            raise SystemExit(f"The server's answer to {self.request.path} is wrong")


def place_dense_model(folder: Path, number: int, mib: int = MODEL_MIB) -> Question:
    """Each has weights of its own, since identical ones would share memory. Float16 packs alike on every CPU."""
    rng, name = np.random.default_rng(number), f"dense-{number}"
    layer = bytemill.GemmF16(rng.standard_normal((DEPTH, mib * 2**20 // (2 * DEPTH)), np.float32))
    a = rng.standard_normal((1, DEPTH), np.float32)
    layer.save(model_path(folder, name))
    return Question(infer_request(name, {"a": a}), layer(a))


def place_network(folder: Path, name: str, settings: Settings) -> Question:
    path = Path(shutil.copy(network_file(name, "int8", settings.output), model_path(folder, name)))
    feeds = {"image": images(1)}
    return Question(infer_request(name, feeds), bytemill.load(path).run(feeds)["logits"])


def peak_over_budget(folder: Path, settings: Settings) -> Outcome:
    with bytemill_server(folder, *BUDGET) as server:
        empty = server.memory_mib("VmRSS")
    questions = [place_dense_model(folder, number) for number in range(10 * BUDGET_MIB // MODEL_MIB)]
    with bytemill_server(folder, *BUDGET) as server, ThreadPoolExecutor(CLIENTS) as clients:
        # The first pass packs every model; the others map it from the cache.
        list(clients.map(lambda question: question.ask(server), questions * 3))
        limit_is = f"an empty server's {empty:.0f} MiB plus twice the budget of {BUDGET_MIB}"
        return Outcome(server.memory_mib("VmHWM"), empty + 2 * BUDGET_MIB, "MiB", limit_is)


def growth_over_cycles(folder: Path, settings: Settings) -> Outcome:
    question, resident = place_network(folder, "mobilenetv2", settings), []
    with bytemill_server(folder, *BUDGET) as server:
        for _ in range(WARM_CYCLES + CYCLES):
            server.http.post("/v2/repository/models/mobilenetv2/load").raise_for_status()
            question.ask(server)
            server.http.post("/v2/repository/models/mobilenetv2/unload").raise_for_status()
            resident.append(server.memory_mib("VmRSS"))
    return Outcome(resident[-1] - resident[WARM_CYCLES - 1], ALLOCATOR_NOISE_MIB, "MiB", "the allocator's noise")


MEASURES: dict[str, Callable[[Path, Settings], Outcome]] = {
    "Peak resident memory with ten times more weights than budget": peak_over_budget,
    f"Growth over {CYCLES} cycles of loading, running and unloading MobileNetV2": growth_over_cycles,
}


def run(settings: Settings) -> list[Table]:
    table = Table("memory", "One server process, with every answer checked. Resident memory counts mapped weights.")
    for name in with_progress([name for name in MEASURES if settings.wants(name)], table.title):
        with tempfile.TemporaryDirectory() as folder:
            measured, limit, unit, limit_is = MEASURES[name](Path(folder), settings)
        cells = {"Measure": name, "Result": f"{figure(measured)} {unit}", "Target": f"{figure(limit)} {unit}"}
        table.add(cells | {"Met": "yes" if measured <= limit else "no", "The target is": limit_is})
    return [table]
