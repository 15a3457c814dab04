"""DeBERTa-v3 for the peers, which have no fused operator for its attention. It gives the mean of a text's tokens."""

import json
import logging
from pathlib import Path
from typing import Literal

import numpy as np
import onnx
from safetensors.numpy import load_file

from bytemill.tensors import Array

from ..onnx_builder import GraphBuilder

Form = Literal["float32", "dynamic", "static"]
EPSILON, MOST_DISTANCE = 1e-7, 511
INPUT_STEP = np.float32(5 / 127)  # in the static form. On seeded weights, few inputs of a product pass 5


def position_rows(length: int, buckets: int) -> Array:
    """For each query and key, the row of the position table."""
    distance, half = np.arange(length)[:, None] - np.arange(length), buckets // 2
    wide = half + np.ceil(np.log(np.maximum(abs(distance), half) / half) / np.log(MOST_DISTANCE / half) * (half - 1))
    return np.where(abs(distance) <= half, distance, np.sign(distance) * wide).astype(np.int64) + buckets


def deberta(folder: Path, length: int, is_static: bool) -> onnx.ModelProto:
    """The steps of transformers' own export, without its mask, and with the positions already projected."""
    config, stored = json.loads((folder / "config.json").read_text()), load_file(folder / "model.safetensors")
    graph, heads, width = GraphBuilder(), config["num_attention_heads"], config["hidden_size"]
    node, scale = graph.node, np.float32((3 * width / heads) ** -0.5)

    def pair(module: str) -> tuple[Array, Array]:
        return stored[f"{module}.weight"].T.copy(), stored[f"{module}.bias"]

    def linear(x: str, module: str) -> str:
        weight, bias = pair(module)
        if not is_static:
            return node("Add", node("MatMul", x, weight), bias)
        x = node("DequantizeLinear", node("QuantizeLinear", x, INPUT_STEP, np.uint8(128)), INPUT_STEP, np.uint8(128))
        steps = abs(weight).max(0) / 127
        integers = node(
            "DequantizeLinear", np.rint(weight / steps).astype(np.int8), steps, np.zeros(len(steps), np.int8)
        )
        return node("Add", node("MatMul", x, integers), bias)

    def norm(x: str, module: str) -> str:
        return node("LayerNormalization", x, *pair(module), epsilon=EPSILON)

    def by_head(x: str) -> str:
        return node("Transpose", node("Reshape", x, [length, heads, -1]), perm=[1, 0, 2])

    def swapped(x: str) -> str:
        return node("Transpose", x, perm=[0, 2, 1])

    table, (gain, shift) = stored["encoder.rel_embeddings.weight"], pair("encoder.LayerNorm")
    table = (table - table.mean(1, keepdims=True)) / np.sqrt(table.var(1, keepdims=True) + EPSILON) * gain + shift
    rows = np.tile(position_rows(length, config["position_buckets"]), (heads, 1, 1))
    for_queries, for_keys = graph.constant(rows), graph.constant(rows.swapaxes(1, 2))

    def position_term(x: str, module: str, indices: str) -> str:
        weight, bias = pair(module)
        vectors = (scale * (table @ weight + bias)).reshape(len(table), heads, -1).transpose(1, 2, 0)
        return node("GatherElements", node("MatMul", x, vectors), indices, axis=2)

    x = node("Gather", stored["embeddings.word_embeddings.weight"], graph.input("ids", np.int64, [1, length]))
    x = norm(x, "embeddings.LayerNorm")
    for layer in (f"encoder.layer.{number}" for number in range(config["num_hidden_layers"])):
        modules = [f"{layer}.attention.self.{role}_proj" for role in ("query", "key", "value")]
        q, k, v = (by_head(linear(x, module)) for module in modules)
        terms = position_term(q, modules[1], for_queries), swapped(position_term(k, modules[0], for_keys))
        scores = node("Add", node("MatMul", q, node("Mul", swapped(k), scale)), node("Add", *terms))
        y = node("Transpose", node("MatMul", node("Softmax", scores), v), perm=[1, 0, 2])
        y = linear(node("Reshape", y, [1, length, width]), f"{layer}.attention.output.dense")
        x = norm(node("Add", y, x), f"{layer}.attention.output.LayerNorm")
        y = linear(x, f"{layer}.intermediate.dense")
        twice = node("Mul", y, node("Add", node("Erf", node("Div", y, np.float32(2**0.5))), np.float32(1)))
        y = linear(node("Mul", twice, np.float32(0.5)), f"{layer}.output.dense")
        x = norm(node("Add", y, x), f"{layer}.output.LayerNorm")
    node("ReduceMean", x, axes=[1], keepdims=0)
    return graph.model("mean", np.float32, [1, width])


def deberta_file(folder: Path, length: int, form: Form) -> Path:
    """Made at first use. Both int8 forms have a scale for each output of a matrix, and leave attention in float."""
    from onnxruntime.quantization import quantize_dynamic

    path = folder.with_name(f"{length}.{form}.onnx")
    if path.exists():
        return path
    model, draft = deberta(folder, length, form == "static"), path.with_suffix(".part")
    if form == "dynamic":
        logging.getLogger().setLevel(logging.ERROR)  # its advice to optimize the graph first
        matrices = {tensor.name for tensor in model.graph.initializer if len(tensor.dims) == 2}
        products = [node.name for node in model.graph.node if node.op_type == "MatMul" and node.input[1] in matrices]
        quantize_dynamic(model, draft, nodes_to_quantize=products, per_channel=True)
    else:
        onnx.save(model, draft)
    return draft.rename(path)
