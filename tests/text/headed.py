"""Taggers, SPLADE models and zero-shot classifiers, made by giving the tiny models seeded heads."""

import json
import lzma
import shutil
import tempfile
from functools import cache
from pathlib import Path

import ml_dtypes  # noqa: F401 (it teaches NumPy the bfloat16 of a tiny decoder)
import numpy as np

from tests.text.texts import LONG, MULTILINGUAL, ODD, PLAIN
from tests.text.tiny import TINY, converted_bytes, edit_json, edit_weights, load_bytes

REFERENCE_FILE = Path(__file__).with_name("task_references.json.xz")
MAX_TOKENS = 48
TAGS = ["O", "B-PER", "I-PER", "I-LOC", "date-of-birth"]
SHORT = [PLAIN[2], PLAIN[7], MULTILINGUAL[1], "東京 🎉 x", "one [SEP] <mask> two", ODD[6], ""]
STRATEGIES = ["none", "simple", "first", "average", "max"]
TAGGING = [(SHORT, {"aggregation_strategy": strategy}) for strategy in STRATEGIES]
TAGGING += [(LONG[:1], {"aggregation_strategy": name, "stride": 3 * at}) for at, name in enumerate(STRATEGIES[1:])]
TAGGING += [(PLAIN[:2], {"aggregation_strategy": "simple", "ignore_labels": labels}) for labels in ([], ["PER"])]
TOPICS = ["travel", "cooking", "the sea"]
CHOOSING = [
    {"candidate_labels": TOPICS},
    {"candidate_labels": "travel, cooking", "multi_label": True},
    {"candidate_labels": TOPICS[:1], "hypothesis_template": "It is about {}"},
    {"candidate_labels": [PLAIN[1], "a"]},  # more than half of the limit, and yet not cut
]

# For each model: the tiny one that it is made from, and its class's name up to the head.
TAGGERS = {
    "bert-tagger": ("bert-reranker", "Bert"),
    "distilbert-tagger": ("distilbert-classifier", "DistilBert"),
    "roberta-tagger": ("roberta-masked", "Roberta"),
    "xlm-roberta-tagger": ("xlm-roberta-reranker", "XLMRoberta"),
    "modernbert-tagger": ("modernbert-classifier", "ModernBert"),
    "deberta-tagger": ("../tiny_encoders/deberta-classifier", "DebertaV2"),
    "electra-tagger": ("../tiny_encoders/electra-reranker", "Electra"),
    "gte-tagger": ("../tiny_encoders/gte-reranker", "Gte"),
    "nomic-tagger": ("../tiny_encoders/nomic-reranker", "NomicBert"),
    "t5-tagger": ("../tiny_encoders/t5-embedder", "T5"),
    "llama-tagger": ("../tiny_decoders/llama-classifier", "Llama"),
    "qwen3-tagger": ("../tiny_decoders/qwen3-bare", "Qwen3"),
}
SPLADES = {
    "bert-splade": ("bert-reranker", "Bert"),
    "distilbert-splade": ("distilbert-classifier", "DistilBert"),
    "roberta-splade": ("roberta-masked", "Roberta"),
    "modernbert-splade": ("modernbert-masked", "ModernBert"),
    "deberta-splade": ("../tiny_encoders/deberta-masked", "DebertaV2"),
    "electra-splade": ("../tiny_encoders/electra-masked", "Electra"),
    "gte-splade": ("../tiny_encoders/gte-masked", "Gte"),
    "nomic-splade": ("../tiny_encoders/nomic-masked", "NomicBert"),
}
CHOOSERS = {
    "bert-nli": ("bert-reranker", "Bert"),
    "modernbert-nli": ("modernbert-classifier", "ModernBert"),
    "deberta-nli": ("../tiny_encoders/deberta-classifier", "DebertaV2"),
}
_ENTAILMENTS = dict.fromkeys(CHOOSERS, ("entailment", "other")) | {"bert-nli": ("against", "neutral", "ENTAILMENT")}
_POOLINGS = {"distilbert-splade": {"activation_function": "log1p_relu"}, "roberta-splade": {"pooling_strategy": "sum"}}
# The modules that a head lacks, and the bias of its decoder.
_MASKED_HEADS = {
    "Bert": ("cls.predictions.transform.dense", "cls.predictions.transform.LayerNorm", "cls.predictions.bias"),
    "DistilBert": ("vocab_transform", "vocab_layer_norm", "vocab_projector.bias"),
}


def headed_folder(name, parent):
    source, family = (TAGGERS | SPLADES | CHOOSERS)[name]
    folder = shutil.copytree(TINY / source, parent / name, ignore=shutil.ignore_patterns("modules.json", "*sentence*"))
    edit_json(folder / "tokenizer_config.json", model_max_length=MAX_TOKENS)
    config = json.loads((folder / "config.json").read_text())
    width, shapes, labels = (
        config.get("hidden_size") or config.get("dim") or config["d_model"],
        {},
        _ENTAILMENTS.get(name, TAGS),
    )
    if name in SPLADES:
        edit_json(folder / "config.json", architectures=[f"{family}ForMaskedLM"])
        _add_splade_modules(folder, _POOLINGS.get(name, {}))
        if family in _MASKED_HEADS:
            dense, norm, bias = _MASKED_HEADS[family]
            shapes = dict.fromkeys([f"{dense}.bias", f"{norm}.weight", f"{norm}.bias"], (width,))
            shapes |= {f"{dense}.weight": (width, width), bias: (config["vocab_size"],)}
    else:
        head = f"{family}For{'Token' if name in TAGGERS else 'Sequence'}Classification"
        names = {"id2label": dict(enumerate(labels)), "label2id": {label: at for at, label in enumerate(labels)}}
        edit_json(folder / "config.json", architectures=[head], problem_type=..., **names)
        module = "score" if "decoders" in source else "classifier"
        shapes = {f"{module}.weight": (len(labels), width), f"{module}.bias": (len(labels),)}
    generator = np.random.default_rng(0)
    added = {key: generator.normal(0, 0.3, shape).astype(np.float32) for key, shape in shapes.items()}
    added |= {key: values - 2 for key, values in added.items() if len(values) > width}  # so that many weights are zero
    edit_weights(folder, lambda old: {"transformer." * (family == "T5") + key: x for key, x in old.items()} | added)
    return folder


def _add_splade_modules(folder, pooling):
    """As sentence-transformers 5 saved the published ones."""
    places = {"MLMTransformer": "", "SpladePooling": "1_SpladePooling"}
    modules = [
        {"idx": at, "name": str(at), "path": path, "type": f"sentence_transformers.sparse_encoder.models.{kind}"}
        for at, (kind, path) in enumerate(places.items())
    ]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_SpladePooling").mkdir()
    edit_json(folder / "1_SpladePooling/config.json", word_embedding_dimension=None, **pooling)
    edit_json(folder / "config_sentence_transformers.json", model_type="SparseEncoder", prompts={"query": "find: "})


@cache
def headed_file(name, precision="float32"):
    with tempfile.TemporaryDirectory() as scratch:
        return converted_bytes(headed_folder(name, Path(scratch)), precision=precision)


@cache
def headed_model(name, precision="float32"):
    return load_bytes(headed_file(name, precision))


@cache
def references():
    return json.loads(lzma.decompress(REFERENCE_FILE.read_bytes()))


def assert_close(found, wanted, tolerance=2e-5):
    """Two answers in JSON's types are the same, but for the last digits of their floats."""
    if isinstance(wanted, dict):
        assert found.keys() == wanted.keys()
        found, wanted = [found[key] for key in wanted], list(wanted.values())
    if isinstance(wanted, list):
        assert len(found) == len(wanted), (found, wanted)
        for one, other in zip(found, wanted, strict=True):
            assert_close(one, other, tolerance)
    else:
        assert abs(found - wanted) < tolerance if isinstance(wanted, float) else found == wanted
