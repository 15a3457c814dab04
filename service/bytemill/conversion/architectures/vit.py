"""The Vision Transformer: patches of the image are its tokens, after a class token that stands for the whole."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from bytemill.conversion.architectures.encoder import head_size
from bytemill.conversion.architectures.vision import VisionNetwork, channels_in
from bytemill.conversion.building.builder import Builder, Stage, activation_in
from bytemill.conversion.sources.config import Config
from bytemill.conversion.sources.weights import Weights


class Vit(VisionNetwork):
    processor = "vit"
    first_weight = "embeddings.cls_token"
    head = "classifier"
    needs_calibration = False

    def __init__(self, config: Config) -> None:
        self.channels = channels_in(config)
        self.size, self.patch = config.size("image_size", 224), config.size("patch_size", 16)
        self.patches = math.prod(side // step for side, step in zip(self.size, self.patch, strict=True))
        self.width = config.count("hidden_size", 768)
        self.inner_width = config.count("intermediate_size", 3072)
        self.layer_count = config.count("num_hidden_layers", 12)
        self.heads = config.count("num_attention_heads", 12)
        self.head_size = head_size(config, "num_attention_heads", self.width, self.heads)
        self.activation = activation_in(config, "hidden_act")
        self.epsilon = config.number("layer_norm_eps", 1e-12)
        self.has_qkv_bias = config.get("qkv_bias", True)

    def stages(self, body: Weights, pixels: str) -> Iterator[Stage]:
        yield lambda graph, _: self._embed(body / "embeddings", graph, pixels)
        for index in range(self.layer_count):
            yield partial(self._layer, body, index)

    def _embed(self, module: Weights, graph: Builder, x: str) -> str:
        projection, width = module / "patch_embeddings.projection", self.width
        weight, bias = projection.read("weight", (width, self.channels, *self.patch)), projection.read("bias", (width,))
        x = graph.convolution(x, projection.name, weight, bias, strides=list(self.patch))
        x = graph.reshape(graph.node("Transpose", x, perm=[0, 2, 3, 1]), 0, self.patches, width)
        # The class token is a row of zeros, whose position's embedding holds the token's own too.
        table = module.read("position_embeddings", (1, self.patches + 1, width)).copy()
        table[0, 0] += module.read("cls_token", (1, 1, width))[0, 0]
        x = graph.node("Pad", x, graph.constant("before_the_patches", np.array([0, 1, 0, 0, 0, 0], np.int64)))
        return graph.node("Add", x, graph.constant(f"{module.name}.position_embeddings", table))

    def _layer(self, body: Weights, index: int, graph: Builder, x: str) -> str:
        layer, width, is_last = body / f"encoder.layer.{index}", self.width, index + 1 == self.layer_count
        y = graph.layer_norm(x, layer / "layernorm_before", width, self.epsilon)
        qkv = [layer / f"attention.attention.{name}" for name in ("query", "key", "value")]
        y = self._attention(graph, graph.linear(y, qkv, width, width, bias=self.has_qkv_bias))
        if is_last:  # from here on, only the class token matters
            first = graph.constant("class_token", np.array(0, np.int64))
            x, y = (graph.node("Gather", tokens, first, axis=1) for tokens in (x, y))
        x = graph.node("Add", graph.linear(y, [layer / "attention.output.dense"], width, width), x)
        y = graph.layer_norm(x, layer / "layernorm_after", width, self.epsilon)
        y = graph.activation(graph.linear(y, [layer / "intermediate.dense"], width, self.inner_width), self.activation)
        x = graph.node("Add", graph.linear(y, [layer / "output.dense"], self.inner_width, width), x)
        return graph.layer_norm(x, body / "layernorm", width, self.epsilon) if is_last else x

    def _attention(self, graph: Builder, qkv: str) -> str:
        """In standard operators, which keep each image on a row of its own, so that requests can merge."""
        query, key, value = (
            graph.node("Transpose", graph.reshape(part, 0, 0, self.heads, self.head_size), perm=order)
            for part, order in zip(graph.split(qkv, 3), ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]), strict=True)
        )
        scale = graph.constant("attention_scale", np.array(1 / math.sqrt(self.head_size), np.float32))
        shares = graph.node("Softmax", graph.node("Mul", graph.node("MatMul", query, key), scale), axis=-1)
        y = graph.node("Transpose", graph.node("MatMul", shares, value), perm=[0, 2, 1, 3])
        return graph.reshape(y, 0, 0, self.width)
