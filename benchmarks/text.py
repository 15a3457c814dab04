"""Published text embedders in process, from texts to vectors, against ONNX Runtime."""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import bytemill
from bytemill.conversion.sources.names import local_path
from bytemill.runtime.text_model import TextModel
from bytemill.tensors import Array

from .kernels.race import OURS, speed_ratio
from .peers.encoders import Embed, embedders, encoder_file
from .prose import workloads
from .report import Table, figure, with_progress
from .settings import Settings
from .timing import Contender, interleave, take_turn

SOURCES = {"minilm": "hf://sentence-transformers/all-MiniLM-L6-v2", "bert-base": "hf://google-bert/bert-base-uncased"}
MAX_TOKENS, PEER_BATCHES, LEAST_COSINE = 256, (1, 4, 16), 0.99


def downloaded(name: str) -> Path | None:
    try:
        return local_path(SOURCES[name])
    except bytemill.Error as error:
        print(f"Skipping {name}: {error}", file=sys.stderr)
        return None


def converted(folder: Path, precision: str, path: Path) -> TextModel:
    bytemill.convert(folder, path, precision=precision, max_tokens=MAX_TOKENS)
    model = bytemill.load(path, truncate=True)
    assert isinstance(model, TextModel)
    return model


def token_count(model: TextModel, texts: list[str]) -> int:
    return sum(tokens.length for tokens in model.front_end.tokenize(texts))


def embed_all(embed: Embed, requests: list[list[str]]) -> Array:
    return np.concatenate([embed(texts) for texts in requests])


def race_model(table: Table, name: str, folder: Path, precision: str, settings: Settings) -> None:
    files = settings.output / "text"
    files.mkdir(exist_ok=True)
    model = converted(folder, precision, files / f"{name}.{precision}.onnx")
    peer, exact = (
        embedders(folder, encoder_file(folder, kind, files / f"{name}.{kind}.fused.onnx"), MAX_TOKENS, settings.threads)
        for kind in (precision, "float32")
    )
    for traffic, requests in workloads().items():
        if not settings.wants(row := f"{name}.{precision}, {traffic}"):
            continue
        contenders = {
            OURS: Contender(partial(embed_all, lambda texts: model.run({"text": texts})["embedding"], requests))
        }
        if "onnxruntime" in settings.peers:
            sizes = [size for size in PEER_BATCHES if size <= 2 * len(requests[0])]
            choices = [Contender(partial(embed_all, peer(size), requests)) for size in sizes]
            contenders["onnxruntime"] = min(choices, key=partial(take_turn, seconds=0))
        expected = embed_all(exact(1), requests)
        cosines = {who: np.vecdot(contender.result(), expected).mean() for who, contender in contenders.items()}
        if not cosines[OURS] >= LEAST_COSINE:
            raise SystemExit(f"Bytemill disagrees with float32 on {row}: the cosine is {cosines[OURS]:.4f}")
        seconds, cells = interleave(contenders, settings, turn_seconds=0.05), {"Row": row}
        tokens = sum(token_count(model, texts) for texts in requests)
        for who in contenders:
            cells |= {who: figure(tokens / seconds[who]), f"{who} cosine": f"{cosines[who]:.4f}"}
        table.add(cells, speed_ratio(seconds))


def run(settings: Settings) -> Iterator[Table]:
    note = (
        "Tokens a second, tokenizing included, and the mean cosine with float32. ONNX Runtime runs its fused "
        "operators, on texts sorted by length, in the batch size that is fastest for it."
    )
    for precision in ("int8", "float32"):
        table = Table(f"text_{precision}", note)
        names = [name for name in SOURCES if any(settings.wants(f"{name}.{precision}, {kind}") for kind in workloads())]
        for name in with_progress(names, table.title):
            if folder := downloaded(name):
                race_model(table, name, folder, precision, settings)
        yield table
