"""DeBERTa-v3-base on seeded weights, in int8, against ONNX Runtime and OpenVINO."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

from bytemill.runtime.text_model import TextModel
from bytemill.tensors import Array

from .kernels.race import OURS, speed_ratio
from .models import LEAST_COSINE, cosine
from .peers.deberta import deberta_file
from .peers.onnx_engines import ENGINES, engines, in_onnxruntime
from .report import Table, figure, with_progress
from .settings import Settings
from .text import converted, embed
from .timing import Contender, interleave

LENGTHS = (32, 256)
WIDTH, INNER, LAYERS, WORDS = 768, 3072, 12, 1000  # the size of the vocabulary does not change the speed
SQUARE, NORM = (WIDTH, WIDTH), (WIDTH,)
CONFIG = (
    {"model_type": "deberta-v2", "relative_attention": True, "pos_att_type": "p2c|c2p", "position_buckets": 256}
    | {"share_att_key": True, "norm_rel_ebd": "layer_norm", "position_biased_input": False}
    | {"hidden_size": WIDTH, "intermediate_size": INNER, "num_hidden_layers": LAYERS, "num_attention_heads": 12}
    | {"vocab_size": WORDS, "type_vocab_size": 0, "tokenizer_class": "TokenizersBackend"}
)
TABLES = {"embeddings.word_embeddings": (WORDS, WIDTH), "encoder.rel_embeddings": (512, WIDTH)}
LAYER = (
    {f"attention.self.{role}_proj": SQUARE for role in ("query", "key", "value")}
    | {"attention.output.dense": SQUARE, "attention.output.LayerNorm": NORM}
    | {"intermediate.dense": (INNER, WIDTH), "output.dense": (WIDTH, INNER), "output.LayerNorm": NORM}
)
NOTE = (
    "Milliseconds for one text, on seeded weights. Only Bytemill's include tokenizing. The peers have transformers' "
    "graph for that one length, with its constants folded. ONNX Runtime quantizes as it runs, and OpenVINO has fixed "
    "ranges, which is the fastest form of each. In brackets is the cosine with float32."
)


def seeded_folder(folder: Path) -> Path:
    """Made at first use."""
    if (folder / "tokenizer.json").exists():
        return folder
    random, tensors = np.random.default_rng(0), dict[str, Array]()
    modules = {f"encoder.layer.{layer}.{name}": shape for layer in range(LAYERS) for name, shape in LAYER.items()}
    for module, shape in (TABLES | {"embeddings.LayerNorm": NORM, "encoder.LayerNorm": NORM} | modules).items():
        tensors[f"{module}.weight"] = 0.02 * random.standard_normal(shape, np.float32) + (shape == NORM)
        if module not in TABLES:
            tensors[f"{module}.bias"] = 0.02 * random.standard_normal(shape[0], np.float32)
    folder.mkdir(parents=True, exist_ok=True)
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(CONFIG))
    tokenizer = Tokenizer(models.WordLevel({str(number): number for number in range(WORDS)}, "0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def race_row(table: Table, model: TextModel, folder: Path, length: int, settings: Settings) -> None:
    feeds = {"ids": np.random.default_rng(0).integers(WORDS, size=(1, length))}
    contenders = {OURS: Contender(partial(embed, model, [" ".join(map(str, feeds["ids"][0]))]))}
    for name in engines(settings, may_round=True):
        file = deberta_file(folder, length, "dynamic" if name == "onnxruntime" else "static")
        contenders[name] = ENGINES[name](file, feeds, settings.threads)
    expected = in_onnxruntime(deberta_file(folder, length, "float32"), feeds, settings.threads).result()
    cosines = {who: cosine(contender.result(), expected) for who, contender in contenders.items()}
    if not cosines[OURS] >= LEAST_COSINE:
        raise SystemExit(f"Bytemill disagrees with float32 on {length} tokens: the cosine is {cosines[OURS]:.4f}")
    seconds = interleave(contenders, settings, turn_seconds=0.1)
    cells = {who: f"{figure(1e3 * taken)} ({cosines[who]:.4f})" for who, taken in seconds.items()}
    table.add({"Row": f"{length} tokens"} | cells, speed_ratio(seconds))


def run(settings: Settings) -> Iterator[Table]:
    table = Table("deberta", NOTE)
    if lengths := [length for length in LENGTHS if settings.wants(f"{length} tokens")]:
        folder = seeded_folder(settings.output / "deberta" / "seeded")
        model = converted(folder, "int8", folder.with_suffix(".onnx"))
        for length in with_progress(lengths, table.title):
            race_row(table, model, folder, length, settings)
    yield table
