"""Whole ONNX networks in process, against ONNX Runtime and OpenVINO."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import bytemill
from bytemill.tensors import Array

from .kernels.race import OURS, speed_ratio
from .networks import ARCHITECTURES, IMAGE, images, network_file
from .peers.onnx_engines import ENGINES, in_onnxruntime
from .report import Table, figure, with_progress
from .settings import Settings
from .timing import Contender, interleave

# Engines round at different points of a quantized graph, so their bits differ.
LEAST_COSINE = 0.99


def cosine(first: Array, second: Array) -> float:
    """The least cosine similarity between matching rows."""
    a, b = (rows.reshape(len(rows), -1).astype(np.float64) for rows in (first, second))
    return float(np.min(np.vecdot(a, b) / np.sqrt(np.vecdot(a, a) * np.vecdot(b, b))))


def race_network(table: Table, path: Path, settings: Settings) -> None:
    model = bytemill.load(path)
    (source,), output = model.inputs, model.outputs[0].name
    shape = tuple(size if size >= 0 else IMAGE[-1] for size in source.shape[1:])
    feeds = {source.name: images(settings.batch, shape).astype(source.dtype)}
    contenders = {OURS: Contender(lambda: model.run(feeds)[output])}
    contenders |= {name: ENGINES[name](path, feeds, settings.threads) for name in settings.peers if name in ENGINES}

    expected = (contenders.get("onnxruntime") or in_onnxruntime(path, feeds, settings.threads)).result()
    agreement = {name: cosine(contender.result(), expected) for name, contender in contenders.items()}
    if not agreement[OURS] >= LEAST_COSINE:
        raise SystemExit(f"Bytemill disagrees with ONNX Runtime on {path}: the cosine is {agreement[OURS]:.4f}")

    seconds = interleave(contenders, settings, turn_seconds=0.1)
    cells = {name: figure(seconds[name] * 1e3) + " (wrong)" * (agreement[name] < LEAST_COSINE) for name in seconds}
    table.add({"Network": path.stem, "Cosine": f"{agreement[OURS]:.4f}", **cells}, speed_ratio(seconds))


def race_networks(title: str, paths: Sequence[Path], settings: Settings) -> Table:
    table = Table(
        title, f"Milliseconds for a batch of {settings.batch}. Cosine compares our output with ONNX Runtime's."
    )
    for path in with_progress(paths, title):
        race_network(table, path, settings)
    return table


def run(settings: Settings) -> Iterator[Table]:
    if settings.networks:
        yield race_networks("models", [path for path in settings.networks if settings.wants(path.stem)], settings)
        return
    # Weights of 7 bits are what the peers need to be exact without VNNI.
    lineup = {"int8": list(ARCHITECTURES), "int7": list(ARCHITECTURES), "fp32": ["resnet50", "mobilenetv2"]}
    for precision, names in lineup.items():
        wanted = [name for name in names if settings.wants(f"{name}.{precision}")]
        paths = [network_file(name, precision, settings.output) for name in with_progress(wanted, "networks")]
        yield race_networks(f"models_{precision}", paths, settings)
