"""Gemma 3, which EmbeddingGemma makes bidirectional: a norm after each block too, and mostly local layers."""

import math

import numpy as np

from bytemill.conversion.architectures.layer_types import GLOBAL, LOCAL
from bytemill.conversion.architectures.llama import Llama
from bytemill.conversion.building.builder import Builder, activation_in
from bytemill.conversion.building.rotary import Rotary, rotary_in
from bytemill.conversion.sources.config import Config
from bytemill.conversion.sources.weights import Weights


class Gemma3(Llama):
    usual_positions, usual_head_size = 131_072, 256
    has_head_norms = ties_words = True
    norm_offset = 1

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        config.require({"attn_logit_softcapping": None, "final_logit_softcapping": None})
        self.activation = activation_in(config, "hidden_activation", "gelu_pytorch_tanh")
        self.scale = 1 / math.sqrt(config.number("query_pre_attn_scalar", 256))
        self.global_every = config.count("sliding_window_pattern", config.count("_sliding_window_pattern", 6))

    def rotaries_in(self, config: Config) -> dict[str, Rotary]:
        config.section("rope_parameters").refuse_others([GLOBAL, LOCAL])
        bases = {GLOBAL: config.number("rope_theta", 1e6), LOCAL: config.number("rope_local_base_freq", 10_000)}
        return {
            kind: rotary_in(config, self.head_size, base, layer_type=kind, is_scaled=kind == GLOBAL)
            for kind, base in bases.items()
        }

    def window_in(self, config: Config) -> int:
        """A bidirectional model has half of it on each side."""
        return config.count("sliding_window", 4096) // (2 if config.get("use_bidirectional_attention", False) else 1)

    def is_local(self, index: int) -> bool:
        return (index + 1) % self.global_every > 0

    def embed(self, graph: Builder, body: Weights) -> str:
        scale = graph.constant("embedding_scale", np.array(math.sqrt(self.width), np.float32))
        return graph.node("Mul", super().embed(graph, body), scale)

    def blocks(self, graph: Builder, layer: Weights, x: str, index: int) -> str:
        y = self.attend(graph, layer, self.norm(graph, x, layer / "input_layernorm"), index)
        x = graph.node("Add", self.norm(graph, y, layer / "post_attention_layernorm"), x)
        y = self.feed_forward(graph, layer, self.norm(graph, x, layer / "pre_feedforward_layernorm"))
        return graph.node("Add", self.norm(graph, y, layer / "post_feedforward_layernorm"), x)
