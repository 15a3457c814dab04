"""Today's encoders and decoders on seeded weights, in int8. DeBERTa-v3 is raced against ONNX Runtime and OpenVINO."""

import json
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import cast

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

import bytemill
from bytemill.tensors import Array, Shape

from .kernels.race import OURS, speed_ratio
from .models import LEAST_COSINE, cosine
from .peers.deberta import deberta_file
from .peers.onnx_engines import OPENVINO_DEFAULT, in_onnxruntime, in_openvino
from .report import Table, figure, with_progress
from .settings import Settings
from .text import converted_file
from .timing import Contender, interleave

LENGTHS = (32, 256)
WIDTH, INNER, LAYERS, WORDS = 768, 3072, 12, 1000  # the size of the vocabulary does not change the speed
SIZES = {"hidden_size": WIDTH, "intermediate_size": INNER, "num_hidden_layers": LAYERS, "num_attention_heads": 12}
SQUARE, UP, DOWN, NORM = (WIDTH, WIDTH), (INNER, WIDTH), (WIDTH, INNER), (WIDTH,)
DEBERTA = "deberta-v3-base"


def decoder(width: int, inner: int, heads: int, key_heads: int, size: int, norms: str) -> dict[str, Shape]:
    """The modules of Qwen3 and Gemma 3, which differ in their `norms`."""
    attention = {"q_proj": (heads * size, width), "o_proj": (width, heads * size), "q_norm": (size,), "k_norm": (size,)}
    attention |= dict.fromkeys(("k_proj", "v_proj"), (key_heads * size, width))
    return (
        {"embed_tokens": (WORDS, width), "norm": (width,), "layers.#.mlp.down_proj": (width, inner)}
        | {f"layers.#.self_attn.{name}": shape for name, shape in attention.items()}
        | {f"layers.#.mlp.{role}_proj": (inner, width) for role in ("gate", "up")}
        | {f"layers.#.{name}_layernorm": (width,) for name in norms.split()}
    )


# Each one's settings, and the shapes of its modules' weights. Those that end in a dot have a bias too.
SHAPES: dict[str, tuple[dict[str, object], dict[str, Shape]]] = {
    DEBERTA: (
        {"model_type": "deberta-v2", "relative_attention": True, "pos_att_type": "p2c|c2p", "position_buckets": 256}
        | {"share_att_key": True, "norm_rel_ebd": "layer_norm", "position_biased_input": False},
        {"embeddings.LayerNorm.": NORM, "encoder.LayerNorm.": NORM, "encoder.rel_embeddings": (512, WIDTH)}
        | {f"encoder.layer.#.attention.self.{role}_proj.": SQUARE for role in ("query", "key", "value")}
        | {"encoder.layer.#.attention.output.dense.": SQUARE, "encoder.layer.#.attention.output.LayerNorm.": NORM}
        | {"encoder.layer.#.intermediate.dense.": UP, "encoder.layer.#.output.dense.": DOWN}
        | {"encoder.layer.#.output.LayerNorm.": NORM},
    ),
    "nomic-embed-text": (
        {"model_type": "nomic_bert"},
        {"emb_ln.": NORM, "encoder.layers.#.norm1.": NORM, "encoder.layers.#.norm2.": NORM}
        | {"encoder.layers.#.attn.Wqkv": (3 * WIDTH, WIDTH), "encoder.layers.#.attn.out_proj": SQUARE}
        | {"encoder.layers.#.mlp.fc11": UP, "encoder.layers.#.mlp.fc12": UP, "encoder.layers.#.mlp.fc2": DOWN},
    ),
    "gte-base": (
        {"model_type": "new"},
        {"embeddings.LayerNorm.": NORM, "encoder.layer.#.attn_ln.": NORM, "encoder.layer.#.mlp_ln.": NORM}
        | {"encoder.layer.#.attention.qkv_proj.": (3 * WIDTH, WIDTH), "encoder.layer.#.attention.o_proj.": SQUARE}
        | {"encoder.layer.#.mlp.up_gate_proj": (2 * INNER, WIDTH), "encoder.layer.#.mlp.down_proj.": DOWN},
    ),
    "qwen3-embedding-0.6b": (
        {"model_type": "qwen3", "hidden_size": 1024, "num_hidden_layers": 28}
        | {"num_attention_heads": 16, "num_key_value_heads": 8},
        decoder(1024, INNER, 16, 8, 128, "input post_attention"),
    ),
    "embeddinggemma-300m": (
        {"model_type": "gemma3_text", "intermediate_size": 1152, "num_hidden_layers": 24, "sliding_window": 512}
        | {"num_attention_heads": 3, "num_key_value_heads": 1, "use_bidirectional_attention": True},
        decoder(WIDTH, 1152, 3, 1, 256, "input post_attention pre_feedforward post_feedforward"),
    ),
}
NOTE = (
    "Milliseconds for one text, on seeded weights. Only Bytemill's include tokenizing. The peers have transformers' "
    "graph for that one length, with its constants folded. ONNX Runtime quantizes as it runs, and OpenVINO has fixed "
    "ranges, which is the fastest form of each. The cosines are with float32."
)


@cache
def seeded_folder(name: str, folder: Path) -> Path:
    (settings, modules), random, tensors = SHAPES[name], np.random.default_rng(0), dict[str, Array]()
    words = {} if "embed_tokens" in modules else {"embeddings.word_embeddings": (WORDS, WIDTH)}
    layers = range(cast(int, settings.get("num_hidden_layers", LAYERS)))
    for pattern, shape in (modules | words).items():
        for module in dict.fromkeys(pattern.replace("#", str(layer)).removesuffix(".") for layer in layers):
            tensors[f"{module}.weight"] = 0.02 * random.standard_normal(shape, np.float32) + (len(shape) == 1)
            if pattern.endswith("."):
                tensors[f"{module}.bias"] = 0.02 * random.standard_normal(shape[0], np.float32)
    folder.mkdir(parents=True, exist_ok=True)
    save_file(tensors, folder / "model.safetensors")
    others = {"vocab_size": WORDS, "type_vocab_size": 0, "tokenizer_class": "TokenizersBackend"}
    (folder / "config.json").write_text(json.dumps(SIZES | settings | others))
    tokenizer = Tokenizer(models.WordLevel({str(number): number for number in range(WORDS)}, "0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def race_row(table: Table, name: str, length: int, settings: Settings) -> None:
    folder = seeded_folder(name, settings.output / "seeded" / name)
    model = bytemill.load(converted_file(folder, "int8", folder.parent / f"{name}.onnx"))
    ids = np.random.default_rng(0).integers(WORDS, size=(1, length))
    texts, cells = {"text": [" ".join(map(str, ids[0]))]}, {"Row": f"{name}, {length} tokens"}
    contenders = {OURS: Contender(lambda: model.run(texts)["embedding"])}
    if name == DEBERTA:
        file, feeds = partial(deberta_file, folder, length), {"ids": ids}
        if "onnxruntime" in settings.peers:
            contenders["onnxruntime"] = in_onnxruntime(file("dynamic"), feeds, settings.threads)
        if "openvino" in settings.peers:
            contenders[OPENVINO_DEFAULT] = in_openvino(file("static"), feeds, settings.threads, in_float32=False)
        expected = in_onnxruntime(file("float32"), feeds, settings.threads).result()
        cosines = {who: cosine(contender.result(), expected) for who, contender in contenders.items()}
        if not cosines[OURS] >= LEAST_COSINE:
            raise SystemExit(f"Bytemill disagrees with float32 on {cells['Row']}: the cosine is {cosines[OURS]:.4f}")
        cells |= {f"{who} cosine": f"{value:.4f}" for who, value in cosines.items()}
    seconds = interleave(contenders, settings, turn_seconds=0.1)
    table.add(cells | {who: figure(1e3 * time) for who, time in seconds.items()}, speed_ratio(seconds))


def run(settings: Settings) -> Iterator[Table]:
    table = Table("seeded_encoders", NOTE)
    rows = [(name, length) for name in SHAPES for length in LENGTHS if settings.wants(f"{name}, {length} tokens")]
    for name, length in with_progress(rows, table.title):
        race_row(table, name, length, settings)
    yield table
