"""The Vision Transformer: patches of the image are its tokens, after a class token that stands for the whole."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from bytemill.conversion.architectures.pre_norm import Names, PreNormLayers
from bytemill.conversion.architectures.vision import VisionNetwork, channels_in
from bytemill.conversion.building.builder import Builder, Stage
from bytemill.conversion.sources.config import Config
from bytemill.conversion.sources.weights import Weights
from bytemill.tensors import Array

VIT_NAMES = Names(
    "encoder.layer",
    ("layernorm_before", "layernorm_after"),
    ("attention.attention.query", "attention.attention.key", "attention.attention.value"),
    "attention.output.dense",
    "intermediate.dense",
    "output.dense",
)
BASE_SIZE = {
    "image_size": 224,
    "patch_size": 16,
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
}


class Vit(VisionNetwork):
    """Its relatives give it their own defaults and names, and replace `embed` or `pool`."""

    processor = "vit"
    first_weight = "embeddings.cls_token"
    head = "classifier"
    needs_calibration = False

    def __init__(self, config: Config, names: Names = VIT_NAMES, is_gated: bool = False) -> None:
        config = config.with_defaults(BASE_SIZE)
        self.channels, self.patch = channels_in(config), config.size("patch_size")
        self.layers = PreNormLayers(config, names, is_gated)
        self.size, self.width = config.size("image_size"), self.layers.width
        self.grid = self.grid_of(self.size)

    def grid_of(self, size: tuple[int, int]) -> tuple[int, int]:
        """The patches down and across an image."""
        return size[0] // self.patch[0], size[1] // self.patch[1]

    def stages(self, body: Weights, pixels: str) -> Iterator[Stage]:
        yield lambda graph, _: self.embed(graph, body, pixels)
        for index in range(self.layers.count):
            yield partial(self.layers.layer, body, index, self._attend)
        yield partial(self.pool, body)

    def embed(self, graph: Builder, body: Weights, x: str) -> str:
        module = body / "embeddings"
        class_token = module.read("cls_token", (1, 1, self.layers.width))
        return self.tokens(graph, x, module / "patch_embeddings.projection", self.positions(module), class_token)

    def positions(self, module: Weights) -> Array:
        return module.read("position_embeddings", (1, math.prod(self.grid) + 1, self.layers.width))

    def pool(self, body: Weights, graph: Builder, x: str) -> str:
        return self.layers.norm(graph, first_token(graph, x), body / "layernorm")

    def tokens(
        self, graph: Builder, x: str, module: Weights, positions: Array, class_token: Array | None, bias: bool = True
    ) -> str:
        """From pixels to `[images, tokens, width]`, by the convolution in `module`."""
        width = self.layers.width
        weight = module.read("weight", (width, self.channels, *self.patch))
        biases = module.read("bias", (width,)) if bias else np.zeros(width)
        x = graph.convolution(x, module.name, weight, biases, strides=list(self.patch))
        x = graph.reshape(graph.node("Transpose", x, perm=[0, 2, 3, 1]), 0, math.prod(self.grid), width)
        positions = positions.reshape(1, -1, width).copy()
        if class_token is not None:  # it is a row of zeros, whose position's embedding holds the token's own too
            positions[0, 0] += class_token.ravel()
            x = graph.node("Pad", x, graph.constant("before_the_patches", np.array([0, 1, 0, 0, 0, 0], np.int64)))
        return graph.node("Add", x, graph.constant(f"{module.name}.positions", positions))

    def attention(self, graph: Builder, *query_key_value: str) -> str:
        """In standard operators, which keep each image on a row of its own, so that requests can merge."""
        heads, size = self.layers.heads, self.layers.head_size
        query, key, value = (
            graph.node("Transpose", graph.reshape(part, 0, 0, heads, size), perm=order)
            for part, order in zip(query_key_value, ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]), strict=True)
        )
        scale = graph.constant("attention_scale", np.array(1 / math.sqrt(size), np.float32))
        shares = graph.node("Softmax", graph.node("Mul", graph.node("MatMul", query, key), scale), axis=-1)
        y = graph.node("Transpose", graph.node("MatMul", shares, value), perm=[0, 2, 1, 3])
        return graph.reshape(y, 0, 0, heads * size)

    def _attend(self, graph: Builder, qkv: str) -> str:
        return self.attention(graph, *graph.split(qkv, 3))


def first_token(graph: Builder, x: str) -> str:
    """Loading moves this ahead of the last layer's feed-forward block, which then runs for that token alone."""
    return graph.node("Gather", x, graph.constant("class_token", np.array(0, np.int64)), axis=1)
