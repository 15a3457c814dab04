"""Float32 ONNX networks run in int16, against the peers in float32 and against the peers at their defaults.

At its defaults OpenVINO computes in bfloat16 where the CPU can. Speed is thus traded for accuracy on both sides, so
every time has its error beside it.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import bytemill
from bytemill.tensors import Array

from .kernels.race import OURS
from .networks import CLASSICS, ZOO, feeds_for, network_file
from .peers.onnx_engines import OPENVINO_DEFAULT, in_onnxruntime, in_openvino, openvino_compiles
from .report import Table, figure, with_progress
from .settings import Settings
from .timing import Contender, interleave

MOST_ERROR = 0.05  # far more than rounding gives: the run ends, since the result is wrong


class Lineup(NamedTuple):
    precision: str
    peers: tuple[str, ...]
    note: str


AT_DEFAULTS = "the peers at their defaults. OpenVINO's is bfloat16 if the CPU has it"
LINEUPS = {
    "int16": Lineup("int16", ("onnxruntime", "openvino"), "the peers in float32"),
    "int16_against_defaults": Lineup("int16", ("onnxruntime", OPENVINO_DEFAULT), AT_DEFAULTS),
    "fp32_against_defaults": Lineup("float32", ("onnxruntime", OPENVINO_DEFAULT), AT_DEFAULTS),
}


def relative_error(found: Array, expected: Array) -> float:
    return float(np.linalg.norm(found.astype(np.float64) - expected) / np.linalg.norm(expected))


def first_output(model: bytemill.Model, feeds: dict[str, Array]) -> Array:
    return model.run(feeds)[model.outputs[0].name]


def race_network(tables: dict[str, Table], path: Path, settings: Settings) -> None:
    """All the contenders take turns once, and each table shows some of them."""
    models = {"int16": bytemill.load(path, precision="int16"), "float32": bytemill.load(path)}
    feeds = feeds_for(models["float32"].inputs, settings.batch)
    contenders = {precision: Contender(partial(first_output, model, feeds)) for precision, model in models.items()}
    reference = in_onnxruntime(path, feeds, settings.threads)
    if "onnxruntime" in settings.peers:
        contenders["onnxruntime"] = reference
    if "openvino" in settings.peers and openvino_compiles(path, feeds, settings.threads):
        contenders["openvino"] = in_openvino(path, feeds, settings.threads)
        contenders[OPENVINO_DEFAULT] = in_openvino(path, feeds, settings.threads, in_float32=False)

    expected = reference.result()
    errors = {name: relative_error(contender.result(), expected) for name, contender in contenders.items()}
    for precision in models:
        if not errors[precision] <= MOST_ERROR:
            raise SystemExit(f"Bytemill's error in {precision} is {errors[precision]:.1e} on {path}")

    seconds = interleave(contenders, settings, turn_seconds=0.1)
    cells = {name: f"{figure(seconds[name] * 1e3)} ({errors[name]:.0e})" for name in contenders}
    for title, (precision, peers, _) in LINEUPS.items():
        raced = [name for name in peers if name in contenders]
        ratio = min((seconds[name] / seconds[precision] for name in raced), default=None)
        row = {"Network": path.stem, OURS: cells[precision]} | {name: cells[name] for name in raced}
        tables[title].add(row, ratio)


def run(settings: Settings) -> Iterator[Table]:
    tables = {
        title: Table(
            title,
            f"Bytemill in {lineup.precision}, against {lineup.note}. Milliseconds for a batch of {settings.batch}, "
            "and in brackets the output's relative error against ONNX Runtime's in float32.",
        )
        for title, lineup in LINEUPS.items()
    }
    paths = [path for path in settings.networks if settings.wants(path.stem)]
    if not settings.networks:
        names = [name for name in CLASSICS | ZOO if settings.wants(f"{name}.fp32")]
        paths = [network_file(name, "fp32", settings.output) for name in with_progress(names, "networks")]
    for path in with_progress(paths, "int16"):
        race_network(tables, path, settings)
    yield from tables.values()
