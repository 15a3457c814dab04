"""Whole ONNX networks in process, against ONNX Runtime and OpenVINO.

A float32 file also runs in int16, in the same turns, so that a network has one time in each engine and precision.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

import bytemill
from bytemill.tensors import Array

from .kernels.race import OURS, speed_ratio
from .networks import CALIBRATED, CLASSICS, DYNAMICALLY_QUANTIZED, ZOO, feeds_for, network_file
from .peers.onnx_engines import ENGINES, OPENVINO_DEFAULT, engines, in_onnxruntime, openvino_compiles
from .report import Table, figure, with_progress
from .settings import Settings
from .timing import Contender, interleave

# Engines round at different points of a quantized graph, so their bits differ.
LEAST_COSINE = 0.99
INT16 = "bytemill in int16"


def cosine(first: Array, second: Array) -> float:
    a, b = (values.ravel().astype(np.float64) for values in (first, second))
    return float(a @ b / np.sqrt((a @ a) * (b @ b)))


def relative_error(found: Array, expected: Array) -> float:
    return float(np.linalg.norm(found.astype(np.float64) - expected) / np.linalg.norm(expected))


def first_output(model: bytemill.Model, feeds: Mapping[str, Array]) -> Array:
    return model.run(feeds)[model.outputs[0].name]


def race_network(
    table: Table,
    path: Path,
    settings: Settings,
    feeds: Mapping[str, Array] | None = None,
    row: str = "",
    *,
    least_cosine: float = LEAST_COSINE,
    is_quantized: bool = False,
    int16: Table | None = None,
) -> None:
    """Add a row to `table`, and one to `int16` if it is given."""
    ours = {OURS: bytemill.load(path)} | ({INT16: bytemill.load(path, precision="int16")} if int16 else {})
    feeds, row = feeds or feeds_for(ours[OURS].inputs, settings.batch), row or path.stem
    peers = engines(settings, may_round=is_quantized or bool(int16))
    if "openvino" in peers and not openvino_compiles(path, feeds, settings.threads):
        peers = [name for name in peers if not name.startswith("openvino")]
    contenders = {name: Contender(partial(first_output, model, feeds)) for name, model in ours.items()}
    contenders |= {name: ENGINES[name](path, feeds, settings.threads) for name in peers}

    results = {name: contender.result() for name, contender in contenders.items()}
    expected = results["onnxruntime"] if "onnxruntime" in peers else in_onnxruntime(path, feeds, 1).result()
    # A peer's result may even have another shape.
    agreement = {name: cosine(y, expected) if y.shape == expected.shape else -1 for name, y in results.items()}
    for name in ours:
        if not agreement[name] >= least_cosine:
            raise SystemExit(f"On {path}, the cosine of {name} with ONNX Runtime is {agreement[name]:.4f}")

    seconds = interleave(contenders, settings, turn_seconds=0.05)
    cells = {name: figure(seconds[name] * 1e3) + " (wrong)" * (agreement[name] < least_cosine) for name in seconds}
    alike = [OURS, *(name for name in peers if is_quantized or name != OPENVINO_DEFAULT)]
    table.add(
        {"Network": row, "Cosine": f"{agreement[OURS]:.4f}"} | {name: cells[name] for name in alike},
        speed_ratio({name: seconds[name] for name in alike}),
    )
    if int16:
        errors = {name: f"{cells[name]} ({relative_error(results[name], expected):.0e})" for name in (INT16, *peers)}
        ratios = {name: seconds[name] / seconds[INT16] for name in peers}
        if exact := [ratio for name, ratio in ratios.items() if name in alike]:
            errors["Against float32"] = f"{min(exact):.2f}"
        int16.add({"Network": row} | errors, min(ratios.values(), default=None))


def race_networks(group: str, precision: str, paths: Sequence[Path], settings: Settings) -> list[Table]:
    unit, is_quantized = f"Milliseconds for a batch of {settings.batch}.", precision.startswith("int")
    table = Table(f"{group}_{precision}", f"{unit} Cosine compares our output with ONNX Runtime's.")
    int16 = Table(
        f"{group}_int16",
        f"{unit} The peers have the same file, and OpenVINO's default is bfloat16 if the CPU has it. In brackets is "
        "the output's relative error against ONNX Runtime's.",
    )
    for path in with_progress(paths, table.title):
        race_network(table, path, settings, is_quantized=is_quantized, int16=None if is_quantized else int16)
    return [table, int16]


def race_lineup(group: str, lineup: Mapping[str, Iterable[str]], settings: Settings) -> Iterator[Table]:
    """Tables for each precision of the lineup, with a row for each of its networks."""
    for precision, names in lineup.items():
        wanted = [name for name in names if settings.wants(f"{name}.{precision}")]
        paths = [network_file(name, precision, settings.output) for name in with_progress(wanted, "networks")]
        yield from race_networks(group, precision, paths, settings)


def run(settings: Settings) -> Iterable[Table]:
    if settings.networks:
        paths = [path for path in settings.networks if settings.wants(path.stem)]
        return race_networks("models", "own", paths, settings)
    # Weights of 7 bits are what the peers need to be exact without VNNI.
    return race_lineup("models", dict.fromkeys(("int8", "int7", "fp32"), CLASSICS), settings)


def run_zoo(settings: Settings) -> Iterator[Table]:
    quantized = [name for name in ZOO if name in CALIBRATED + DYNAMICALLY_QUANTIZED]
    return race_lineup("zoo", {"int8": quantized, "fp32": ZOO}, settings)
