"""Published text embedders in process, from texts to vectors, against ONNX Runtime, OpenVINO and CTranslate2."""

import sys
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from pathlib import Path

import numpy as np

import bytemill
from bytemill.conversion.sources.names import local_path
from bytemill.runtime.text_model import TextModel
from bytemill.tensors import Array

from .kernels.race import OURS, speed_ratio
from .peers.encoders import CTRANSLATE2, Embed, Graph, embedders, fused_bert, peer_encoder
from .peers.onnx_engines import engines
from .prose import Workloads, workloads
from .report import Table, figure, with_progress
from .settings import Settings
from .timing import Contender, final, heat

SOURCES = {"minilm": "hf://sentence-transformers/all-MiniLM-L6-v2", "bert-base": "hf://google-bert/bert-base-uncased"}
MAX_TOKENS, LEAST_COSINE = 512, 0.99
PEER_BATCHES, MOST_BATCH_TOKENS = (1, 4, 16), 1024  # past that many tokens, a batch only adds padding
PEER_PRECISIONS = {"int8": "int8", "int16": "float32", "float32": "float32"}  # for each of ours
REFERENCE = "onnxruntime", "float32"
PEERS_NOTE = (
    "The peers take texts sorted by length, in the batch size that is fastest for each. One that is far behind "
    "another is timed only once. OpenVINO's default is bfloat16 if the CPU has it."
)


def downloaded(name: str) -> Path | None:
    try:
        return local_path(SOURCES.get(name, name))
    except bytemill.Error as error:
        print(f"Skipping {name}: {error}", file=sys.stderr)
        return None


def converted(folder: Path, precision: str, path: Path) -> TextModel:
    """Converted again in each run, which takes seconds, so that the figures are those of today's converter."""
    bytemill.convert(folder, path, precision=precision, max_tokens=MAX_TOKENS)
    model = bytemill.load(path, truncate=True)
    assert isinstance(model, TextModel)
    return model


def token_count(model: TextModel, texts: list[str]) -> int:
    return sum(tokens.length for tokens in model.front_end.tokenize(texts))


def embed_all(one: Embed, requests: list[list[str]]) -> Array:
    return np.concatenate([one(texts) for texts in requests])


def text_engines(precision: str, settings: Settings, *, is_bert: bool = True) -> list[str]:
    """The peers that race one of our precisions."""
    others = [CTRANSLATE2] if is_bert and CTRANSLATE2 in settings.peers else []
    return [*engines(settings, may_round=precision != "float32"), *others]


def in_each_batch_size(peer: Callable[[int], Embed], requests: list[list[str]], tokens: int) -> list[Contender]:
    """`tokens` are those of all the requests."""
    most = min(2 * len(requests[0]), MOST_BATCH_TOKENS * sum(map(len, requests)) / tokens)
    return [Contender(partial(embed_all, peer(size), requests)) for size in PEER_BATCHES if size <= most]


def embed(model: TextModel, texts: list[str]) -> Array:
    return model.run({"text": texts})["embedding"]


def race_model(
    tables: Mapping[str, Table],
    name: str,
    folder: Path,
    loads: Workloads,
    settings: Settings,
    graph: Graph = fused_bert,
) -> None:
    """Add rows to the table of each precision. The precisions share turns, so a peer has one time in all of them."""
    (files := settings.output / "text").mkdir(exist_ok=True)

    @cache
    def ours(precision: str) -> TextModel:
        return converted(folder, precision, files / f"{name}.{precision}.onnx")

    @cache
    def peer(engine: str, precision: str) -> Callable[[int], Embed]:
        encoder = peer_encoder(engine, precision, folder, files / name, settings.threads, graph)
        return embedders(folder, encoder, MAX_TOKENS)

    for traffic, requests in with_progress(list(loads.items()), name):
        rivals = {
            precision: [
                (engine, PEER_PRECISIONS[precision])
                for engine in text_engines(precision, settings, is_bert=graph is fused_bert)
            ]
            for precision in tables
            if settings.wants(f"{name}.{precision}, {traffic}")
        }
        if not rivals:
            continue
        tokens = sum(token_count(ours(min(rivals)), texts) for texts in requests)
        heats = {
            (OURS, one): heat(Contender(partial(embed_all, partial(embed, ours(one)), requests))) for one in rivals
        }
        groups = [*([who] for who in heats), *rivals.values()]
        for who in dict.fromkeys(who for group in rivals.values() for who in group):
            heats[who] = heat(*in_each_batch_size(peer(*who), requests, tokens))
        expected = heats[REFERENCE].result if REFERENCE in heats else embed_all(peer(*REFERENCE)(1), requests)
        cosines = {who: np.vecdot(one.result, expected).mean() for who, one in heats.items()}
        seconds = final(heats, groups, settings)
        for precision, peers in rivals.items():
            cells, shown = {"Row": f"{name}.{precision}, {traffic}"}, [(OURS, precision), *peers]
            if not (cosine := cosines[OURS, precision]) >= LEAST_COSINE:
                raise SystemExit(f"Bytemill disagrees with float32 on {cells['Row']}: the cosine is {cosine:.4f}")
            cells |= {who[0]: f"{figure(tokens / seconds[who])} ({cosines[who]:.4f})" for who in shown}
            tables[precision].add(cells, speed_ratio({who[0]: seconds[who] for who in shown}))


def table_for(title: str, precision: str) -> Table:
    return Table(
        title,
        f"Tokens a second, tokenizing included, in {precision} against the peers in {PEER_PRECISIONS[precision]}. In "
        f"brackets is the mean cosine with float32. {PEERS_NOTE}",
    )


def run(settings: Settings) -> Iterable[Table]:
    tables = {precision: table_for(f"text_{precision}", precision) for precision in PEER_PRECISIONS}
    for name in SOURCES:
        if folder := downloaded(name):
            race_model(tables, name, folder, workloads(halved=name != "minilm"), settings)
    return tables.values()
