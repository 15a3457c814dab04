"""Whole ONNX networks in process, against ONNX Runtime and OpenVINO."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

import bytemill
from bytemill.tensors import Array

from .kernels.race import OURS, speed_ratio
from .networks import CALIBRATED, CLASSICS, DYNAMICALLY_QUANTIZED, ZOO, feeds_for, network_file
from .peers.onnx_engines import ENGINES, in_onnxruntime, openvino_compiles
from .report import Table, figure, with_progress
from .settings import Settings
from .timing import Contender, interleave

# Engines round at different points of a quantized graph, so their bits differ.
LEAST_COSINE = 0.99


def cosine(first: Array, second: Array) -> float:
    a, b = (values.ravel().astype(np.float64) for values in (first, second))
    return float(a @ b / np.sqrt((a @ a) * (b @ b)))


def race_network(
    table: Table,
    path: Path,
    settings: Settings,
    feeds: Mapping[str, Array] | None = None,
    row: str = "",
    least_cosine: float = LEAST_COSINE,
) -> None:
    model = bytemill.load(path)
    feeds, output = feeds or feeds_for(model.inputs, settings.batch), model.outputs[0].name
    contenders = {OURS: Contender(lambda: model.run(feeds)[output])}
    engines = [name for name in settings.peers if name in ENGINES]
    if "openvino" in engines and not openvino_compiles(path, feeds, settings.threads):
        engines.remove("openvino")
    contenders |= {name: ENGINES[name](path, feeds, settings.threads) for name in engines}

    expected = (contenders.get("onnxruntime") or in_onnxruntime(path, feeds, settings.threads)).result()
    agreement = {name: cosine(contender.result(), expected) for name, contender in contenders.items()}
    if not agreement[OURS] >= least_cosine:
        raise SystemExit(f"Bytemill disagrees with ONNX Runtime on {path}: the cosine is {agreement[OURS]:.4f}")

    seconds = interleave(contenders, settings, turn_seconds=0.1)
    cells = {name: figure(seconds[name] * 1e3) + " (wrong)" * (agreement[name] < least_cosine) for name in seconds}
    table.add({"Network": row or path.stem, "Cosine": f"{agreement[OURS]:.4f}", **cells}, speed_ratio(seconds))


def race_networks(title: str, paths: Sequence[Path], settings: Settings) -> Table:
    table = Table(
        title, f"Milliseconds for a batch of {settings.batch}. Cosine compares our output with ONNX Runtime's."
    )
    for path in with_progress(paths, title):
        race_network(table, path, settings)
    return table


def race_lineup(title: str, lineup: Mapping[str, Iterable[str]], settings: Settings) -> Iterator[Table]:
    """A table for each precision of the lineup, with a row for each of its networks."""
    for precision, names in lineup.items():
        wanted = [name for name in names if settings.wants(f"{name}.{precision}")]
        paths = [network_file(name, precision, settings.output) for name in with_progress(wanted, "networks")]
        yield race_networks(f"{title}_{precision}", paths, settings)


def run(settings: Settings) -> Iterator[Table]:
    if settings.networks:
        yield race_networks("models", [path for path in settings.networks if settings.wants(path.stem)], settings)
    else:
        # Weights of 7 bits are what the peers need to be exact without VNNI.
        yield from race_lineup("models", dict.fromkeys(("int8", "int7", "fp32"), CLASSICS), settings)


def run_zoo(settings: Settings) -> Iterator[Table]:
    quantized = [name for name in ZOO if name in CALIBRATED + DYNAMICALLY_QUANTIZED]
    return race_lineup("zoo", {"int8": quantized, "fp32": ZOO}, settings)
