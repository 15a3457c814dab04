"""A published Llama in the peers: transformers' graph in standard operators, for texts that are padded on the right."""

import json
from pathlib import Path

import ml_dtypes  # noqa: F401 (it teaches NumPy bfloat16)
import numpy as np
import onnx
from safetensors.numpy import load_file

from bytemill.tensors import Array

from ..onnx_builder import GraphBuilder

POSITIONS = 512


def llama(folder: Path) -> onnx.ModelProto:
    """It gives only each text's last token, as `[texts, 1, width]`."""
    config, stored = json.loads((folder / "config.json").read_text()), load_file(folder / "model.safetensors")
    heads, key_heads, width = (config[key] for key in ("num_attention_heads", "num_key_value_heads", "hidden_size"))
    size, graph = width // heads, GraphBuilder()
    node = graph.node

    def weight(name: str) -> Array:
        return stored[f"model.{name}.weight"].astype(np.float32)

    def linear(x: str, name: str) -> str:
        return node("MatMul", x, weight(name).T)

    def norm(x: str, name: str) -> str:
        mean = node("ReduceMean", node("Pow", x, np.float32(2)), axes=[-1])
        root = node("Sqrt", node("Add", mean, np.float32(config["rms_norm_eps"])))
        return node("Mul", node("Div", x, root), weight(name))

    def by_head(x: str, name: str) -> str:
        """`[texts, key heads, heads that share each, tokens, size]`, so that keys and values broadcast."""
        shared = heads // key_heads if name.endswith("q_proj") else 1
        return node(
            "Transpose", node("Reshape", linear(x, name), [0, 0, key_heads, shared, size]), perm=[0, 2, 3, 1, 4]
        )

    def turned(x: str) -> str:
        low, high = (node("Slice", x, [start], [start + size // 2], [4]) for start in (0, size // 2))
        return node("Add", node("Mul", x, cosines), node("Mul", node("Concat", node("Neg", high), low, axis=4), sines))

    ids, lengths = graph.input("ids", np.int32, ["texts", "tokens"]), graph.input("lengths", np.int32, ["texts"])
    count = node("Shape", ids, start=1)
    angles = np.tile(np.arange(POSITIONS)[:, None] * config["rope_theta"] ** (-np.arange(0, size, 2) / size), 2)
    cosines, sines = (node("Slice", function(angles).astype(np.float32), [0], count) for function in (np.cos, np.sin))
    mask = np.triu(np.full((POSITIONS, POSITIONS), -1e9, np.float32), 1)
    hidden, trunk = (
        node("Slice", mask, [0, 0], node("Concat", count, count, axis=0)),
        node("Gather", weight("embed_tokens"), ids),
    )
    for layer in (f"layers.{number}" for number in range(config["num_hidden_layers"])):
        x = norm(trunk, f"{layer}.input_layernorm")
        queries, keys, values = (by_head(x, f"{layer}.self_attn.{role}_proj") for role in "qkv")
        scores = node("MatMul", turned(queries), node("Transpose", turned(keys), perm=[0, 1, 2, 4, 3]))
        weights = node("Softmax", node("Add", node("Mul", scores, np.float32(size**-0.5)), hidden), axis=-1)
        x = node("Reshape", node("Transpose", node("MatMul", weights, values), perm=[0, 3, 1, 2, 4]), [0, 0, width])
        trunk = node("Add", trunk, linear(x, f"{layer}.self_attn.o_proj"))
        x = norm(trunk, f"{layer}.post_attention_layernorm")
        gate = linear(x, f"{layer}.mlp.gate_proj")
        x = node("Mul", node("Mul", gate, node("Sigmoid", gate)), linear(x, f"{layer}.mlp.up_proj"))
        trunk = node("Add", trunk, linear(x, f"{layer}.mlp.down_proj"))
    last = node("Reshape", node("Sub", node("Cast", lengths, to=onnx.TensorProto.INT64), 1), [-1, 1, 1])
    norm(node("GatherND", trunk, last, batch_dims=1), "norm")
    return graph.model("states", np.float32, ["texts", 1, width])
