"""Writes tiny static embeddings, and what their libraries answer; and the answers of pooling without the prompt.

    python -m tests.text.make_static_references

Run it in an environment with model2vec and sentence-transformers. The tests need only what it writes.
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import torch
from model2vec import StaticModel
from sentence_transformers import SentenceTransformer
from sentence_transformers.base.modules import Dense, Normalize
from sentence_transformers.sentence_transformer.modules import StaticEmbedding
from tokenizers import Tokenizer

from tests.text.static import BASES, PROMPTS, STATIC, STATIC_TEXTS, UNPROMPTED_TEXTS, without_prompt
from tests.text.tiny import TINY


def vocabulary(name):
    tokenizer = Tokenizer.from_file(str(TINY / name / "tokenizer.json"))
    tokenizer.no_truncation()
    return tokenizer, random.normal(size=(tokenizer.get_vocab_size(), 12)).astype(np.float32)


def model2vec_models():
    tokenizer, table = vocabulary("bert-embedder")
    yield "model2vec", StaticModel(table, tokenizer, {"model_type": "model2vec"}, normalize=True, max_length=24)
    weights, mapping = random.random(len(table)), random.integers(20, size=len(table))
    codes = (table[:20] * 30).astype(np.int8)
    yield "model2vec-int8", StaticModel(codes, tokenizer, normalize=False, weights=weights, token_mapping=mapping)
    tokenizer, table = vocabulary("xlm-roberta-reranker")
    yield "model2vec-unigram", StaticModel(table, tokenizer, normalize=False, max_length=None)


def sentence_transformers_models():
    modules = [StaticEmbedding(*vocabulary("bert-embedder")), Dense(12, 8), Normalize()]
    yield "dense", SentenceTransformer(modules=modules, prompts={"query": "a question: "}, default_prompt_name="query")
    tokenizer, table = vocabulary("bert-dense")
    tokenizer.enable_truncation(16, direction="left")
    yield "cut", SentenceTransformer(modules=[StaticEmbedding(tokenizer, table)])


if __name__ == "__main__":
    random, answers = np.random.default_rng(0), {}
    torch.manual_seed(0)
    shutil.rmtree(STATIC, ignore_errors=True)
    for name, model in model2vec_models():
        model.save_pretrained(STATIC / name)
        answers[name] = StaticModel.from_pretrained(STATIC / name).encode(STATIC_TEXTS)
    for name, model in sentence_transformers_models():
        model.save(str(STATIC / name))
        answers[name] = SentenceTransformer(str(STATIC / name), device="cpu").encode(STATIC_TEXTS)
    for card in STATIC.rglob("README.md"):
        card.unlink()
    with tempfile.TemporaryDirectory() as scratch:
        for base in BASES:
            model = SentenceTransformer(str(without_prompt(base, Path(scratch))), device="cpu")
            rows = [model.encode(UNPROMPTED_TEXTS, prompt_name=name, batch_size=1) for name in (None, *PROMPTS)]
            answers[base] = np.stack(rows)
    np.savez_compressed(STATIC / "references.npz", **answers)
