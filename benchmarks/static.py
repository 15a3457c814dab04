"""Static embeddings in process, from texts to vectors, against the model2vec library."""

import importlib.util
import os
import random
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from bytemill.runtime.static_model import StaticModel
from bytemill.tensors import Array

from .kernels.race import OURS, speed_ratio
from .prose import sentences, workloads
from .report import Table, figure
from .settings import Settings
from .text import converted, embed, embed_all, token_count
from .timing import Contender, interleave

VOCABULARIES = {"wordpiece": "google-bert/bert-base-uncased", "unigram": "google-t5/t5-small"}
WIDTH, TOLERANCE = 256, 1e-3
NOTE = (
    f"Tokens a second, tokenizing included, with a published vocabulary and a seeded table of width {WIDTH}, as in "
    "potion-base-8M. Bytemill's table is float16, its default. With Unigram it remembers words, which it is made to "
    "forget before each call of the last row."
)


def saved_folder(repository: str, folder: Path) -> Path:
    import model2vec

    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    table = np.random.default_rng(0).standard_normal((tokenizer.get_vocab_size(), WIDTH), np.float32)
    model2vec.StaticModel(table, tokenizer, normalize=True).save_pretrained(folder)
    return folder


def embed_afresh(model: StaticModel, texts: list[str]) -> Array:
    model.front_end.words.forget()
    return embed(model, texts)


def run(settings: Settings) -> Iterator[Table]:
    if not importlib.util.find_spec("model2vec"):
        print("Not raced: model2vec. `make peers` installs it.", file=sys.stderr)
        return
    os.environ["RAYON_NUM_THREADS"] = str(settings.threads)
    import model2vec

    table, draw = Table("static", NOTE), random.Random(0)
    loads = workloads() | {"2,000 passages": [[" ".join(draw.sample(sentences(), 8)) for _ in range(2000)]]}
    loads["500 new sentences"] = [draw.sample(sentences(), min(500, len(sentences())))]
    for name, repository in VOCABULARIES.items():
        folder = saved_folder(repository, settings.output / "static" / name)
        model, peer = (
            converted(folder, "float16", folder.with_suffix(".onnx")),
            model2vec.StaticModel.from_pretrained(folder),
        )
        for traffic, requests in loads.items():
            if not settings.wants(row := f"{name}, {traffic}"):
                continue
            ways = {OURS: partial(embed_afresh if "new" in traffic else embed, model), "model2vec": peer.encode}
            contenders = {who: Contender(partial(embed_all, way, requests)) for who, way in ways.items()}
            if not abs(contenders[OURS].result() - contenders["model2vec"].result()).max() < TOLERANCE:
                raise SystemExit(f"Bytemill disagrees with model2vec on {row}")
            seconds, tokens = interleave(contenders, settings), sum(token_count(model, texts) for texts in requests)
            table.add({"Row": row, **{who: figure(tokens / seconds[who]) for who in ways}}, speed_ratio(seconds))
    yield table
