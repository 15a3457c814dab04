"""Published text embedders in process, from texts to vectors, against ONNX Runtime and OpenVINO."""

import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np

import bytemill
from bytemill.conversion.sources.names import local_path
from bytemill.runtime.text_model import TextModel
from bytemill.tensors import Array

from .kernels.race import OURS, speed_ratio
from .peers.encoders import Embed, Graph, embedders, encoder_file, encoder_in, fused_bert
from .peers.onnx_engines import OPENVINO_DEFAULT
from .prose import Workloads, long_workloads, workloads
from .report import Table, figure, with_progress
from .settings import Settings
from .timing import Contender, interleave, take_turn

SOURCES = {"minilm": "hf://sentence-transformers/all-MiniLM-L6-v2", "bert-base": "hf://google-bert/bert-base-uncased"}
MAX_TOKENS, PEER_BATCHES, LEAST_COSINE = 512, (1, 4, 16), 0.99
# For each of our precisions, the peers and the precision of the file that each is given.
PEERS = {
    "int8": {"onnxruntime": "int8", OPENVINO_DEFAULT: "float32"},
    "int16": {"onnxruntime": "float32", OPENVINO_DEFAULT: "float32"},
    "float32": {"onnxruntime": "float32", "openvino": "float32"},
}


def downloaded(name: str) -> Path | None:
    try:
        return local_path(SOURCES.get(name, name))
    except bytemill.Error as error:
        print(f"Skipping {name}: {error}", file=sys.stderr)
        return None


@cache
def converted_file(folder: Path, precision: str, path: Path) -> Path:
    bytemill.convert(folder, path, precision=precision, max_tokens=MAX_TOKENS)
    return path


def converted(folder: Path, precision: str, path: Path) -> TextModel:
    model = bytemill.load(converted_file(folder, precision, path), truncate=True)
    assert isinstance(model, TextModel)
    return model


def token_count(model: TextModel, texts: list[str]) -> int:
    return sum(tokens.length for tokens in model.front_end.tokenize(texts))


def embed_all(embed: Embed, requests: list[list[str]]) -> Array:
    return np.concatenate([embed(texts) for texts in requests])


def race_model(
    table: Table,
    name: str,
    folder: Path,
    precision: str,
    loads: Workloads,
    settings: Settings,
    graph: Graph = fused_bert,
) -> None:
    files = settings.output / "text"
    files.mkdir(exist_ok=True)

    @cache
    def peer(engine: str, kind: str) -> Callable[[int], Embed]:
        path = encoder_file(folder, kind, files / f"{name}.{kind}.fused.onnx", graph)
        return embedders(folder, encoder_in(engine, path, settings.threads), MAX_TOKENS)

    model = converted(folder, precision, files / f"{name}.{precision}.onnx")
    for traffic, requests in loads.items():
        if not settings.wants(row := f"{name}.{precision}, {traffic}"):
            continue
        contenders = {
            OURS: Contender(partial(embed_all, lambda texts: model.run({"text": texts})["embedding"], requests))
        }
        sizes = [size for size in PEER_BATCHES if size <= 2 * len(requests[0])]
        for engine, kind in PEERS[precision].items():
            if engine.split()[0] in settings.peers:
                choices = [Contender(partial(embed_all, peer(engine, kind)(size), requests)) for size in sizes]
                contenders[engine] = min(choices, key=partial(take_turn, seconds=0))
        expected = embed_all(peer("onnxruntime", "float32")(1), requests)
        cosines = {who: np.vecdot(contender.result(), expected).mean() for who, contender in contenders.items()}
        if not cosines[OURS] >= LEAST_COSINE:
            raise SystemExit(f"Bytemill disagrees with float32 on {row}: the cosine is {cosines[OURS]:.4f}")
        seconds, cells = interleave(contenders, settings, turn_seconds=0.05), {"Row": row}
        tokens = sum(token_count(model, texts) for texts in requests)
        for who in contenders:
            cells |= {who: figure(tokens / seconds[who]), f"{who} cosine": f"{cosines[who]:.5f}"}
        table.add(cells, speed_ratio(seconds))


def race(title: str, loads: Workloads, settings: Settings) -> Iterator[Table]:
    for precision, peers in PEERS.items():
        note = (
            "Tokens a second, tokenizing included, and the mean cosine with float32. The peers take texts sorted by "
            f"length, in the batch size that is fastest for each. ONNX Runtime fuses, in {peers['onnxruntime']}."
        )
        if OPENVINO_DEFAULT in peers:
            note += " OpenVINO has the float32 file, and by default computes in bfloat16 if the CPU has it."
        table = Table(f"{title}_{precision}", note)
        names = [name for name in SOURCES if any(settings.wants(f"{name}.{precision}, {kind}") for kind in loads)]
        for name in with_progress(names, table.title):
            if folder := downloaded(name):
                race_model(table, name, folder, precision, loads, settings)
        yield table


def run(settings: Settings) -> Iterator[Table]:
    return race("text", workloads(), settings)


def run_long(settings: Settings) -> Iterator[Table]:
    return race("long_text", long_workloads(), settings)
