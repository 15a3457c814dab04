"""Writes what transformers' pipelines and sentence-transformers answer for the tasks.

    python -m tests.text.make_task_references tiny         for the models of headed.py
    python -m tests.text.make_task_references published    for ../published/entity_texts.py

Run it in an environment with sentence-transformers. The tests need only what it writes.
"""

import json
import lzma
import sys
import tempfile
from pathlib import Path

import torch
from sentence_transformers import SentenceTransformer, SparseEncoder
from transformers import pipeline

from tests.published.entity_texts import ASKED, ENTITY_FILE, TAGGER
from tests.text import headed
from tests.text.texts import LONG
from tests.text.tiny import TINY


def tagged(folder):
    tagger = pipeline("token-classification", folder, dtype=torch.float32)
    # transformers fails on a text with no tokens at all.
    answers = [[tagger(text, **options) if text else [] for text in texts] for texts, options in headed.TAGGING]
    logits = tagger.model(**tagger.tokenizer(headed.SHORT[0], return_tensors="pt")).logits[0]
    return {"answers": answers, "logits": logits.tolist()}


def chosen(folder):
    chooser = pipeline("zero-shot-classification", folder)
    answers = [chooser([headed.SHORT[0], LONG[0]], **options) for options in headed.CHOOSING]
    return [
        [[{"label": a, "score": b} for a, b in zip(one["labels"], one["scores"], strict=True)] for one in answer]
        for answer in answers
    ]


def sparse(folder):
    return SparseEncoder(folder).encode(headed.SHORT[:2] + LONG[:1], convert_to_sparse_tensor=False).tolist()


def write(path, answers):
    rounded = json.loads(json.dumps(answers, default=float), parse_float=lambda number: round(float(number), 6))
    path.write_bytes(lzma.compress(json.dumps(rounded).encode()))


def make_tiny():
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        makers = (headed.TAGGERS, tagged), (headed.CHOOSERS, chosen), (headed.SPLADES, sparse)
        found = {name: make(str(headed.headed_folder(name, Path(scratch)))) for names, make in makers for name in names}
    embedder = SentenceTransformer(str(TINY / "bert-embedder"))
    found["tokens"] = [rows.tolist() for rows in embedder.encode(["a cat", "42"], output_value="token_embeddings")]
    write(headed.REFERENCE_FILE, found)


def make_published():
    tagger = pipeline("token-classification", TAGGER)
    write(ENTITY_FILE, [[tagger(text, **options) for text in texts] for texts, options in ASKED])


if __name__ == "__main__":
    {"tiny": make_tiny, "published": make_published}[sys.argv[1]]()
