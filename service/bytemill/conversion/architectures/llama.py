"""Llama, which the other decoders vary: an RMSNorm before each block, rotary positions and a gated feed-forward block.

Several heads of queries share one of keys and values. A token sees only those before it, unless config.json says not.
"""

import math
from collections.abc import Sequence

from bytemill.conversion.architectures.encoder import Encoder
from bytemill.conversion.architectures.layer_types import GLOBAL, LOCAL, layer_types
from bytemill.conversion.building.builder import Builder, activation_in
from bytemill.conversion.building.rotary import Rotary, rotary_in
from bytemill.conversion.sources.config import Config
from bytemill.conversion.sources.weights import Checkpoint, Weights


class Llama(Encoder):
    word_table, is_decoder = "embed_tokens", True
    usual_positions, usual_head_size = 2048, 0  # where config.json has none. Heads of size 0 share out the width
    has_head_norms = False  # of each head's queries and keys
    ties_words = False  # the word table is the language model's head too, unless config.json says otherwise
    norm_offset = 0

    def __init__(self, config: Config) -> None:
        self.vocabulary_size = config.count("vocab_size")
        self.width = config.count("hidden_size")
        self.inner_width = config.count("intermediate_size")
        self.layer_count = config.count("num_hidden_layers")
        self.max_positions = config.count("max_position_embeddings", self.usual_positions)
        self.heads = config.count("num_attention_heads")
        self.key_heads = config.count("num_key_value_heads", self.heads)
        if self.heads % self.key_heads:
            raise config.invalid("num_key_value_heads", f"a divisor of the number of heads, {self.heads}")
        self.head_size = config.count("head_dim", self.usual_head_size or self.width // self.heads)
        self.scale = 1 / math.sqrt(self.head_size)
        self.activation = activation_in(config, "hidden_act", "silu")
        self.epsilon = config.number("rms_norm_eps", 1e-6)
        self.has_bias = dict.fromkeys(("qkv", "output"), config.get("attention_bias", False))
        self.has_bias["mlp"] = config.get("mlp_bias", False)
        self.has_bias["tags"] = config.get("token_classification_bias", True)
        self.ties_words = config.get("tie_word_embeddings", self.ties_words)
        self.is_causal = config.get("is_causal", True) and not config.get("use_bidirectional_attention", False)
        if "auto_map" in config and self.is_causal and "is_causal" not in config:
            raise config.unsupported(
                "auto_map", "such code often lets tokens look ahead; set is_causal to say if it does"
            )
        self.rotaries = self.rotaries_in(config)
        self.layer_types = layer_types(config, self.layer_count)
        self.window = self.window_in(config)

    def rotaries_in(self, config: Config) -> dict[str, Rotary]:
        """By the type of layer. One that is missing has the global layers'."""
        return {GLOBAL: rotary_in(config, self.head_size, config.number("rope_theta", 10_000))}

    def window_in(self, config: Config) -> int | None:
        """The `sliding_window` of the local layers, if it has any."""
        return None

    def is_local(self, index: int) -> bool:
        """Where config.json lists no types."""
        return True

    def embed(self, graph: Builder, body: Weights) -> str:
        return graph.word_lookup(body / self.word_table, self.vocabulary_size, self.width)

    def layer(self, graph: Builder, body: Weights, x: str, index: int) -> str:
        x = self.blocks(graph, body / f"layers.{index}", x, index)
        return self.norm(graph, x, body / "norm") if index == self.layer_count - 1 else x

    def blocks(self, graph: Builder, layer: Weights, x: str, index: int) -> str:
        x = graph.node("Add", self.attend(graph, layer, self.norm(graph, x, layer / "input_layernorm"), index), x)
        y = self.feed_forward(graph, layer, self.norm(graph, x, layer / "post_attention_layernorm"))
        return graph.node("Add", y, x)

    def attend(self, graph: Builder, layer: Weights, x: str, index: int) -> str:
        block, size = layer / "self_attn", self.head_size
        widths = [count * size for count in (self.heads, self.key_heads, self.key_heads)]
        x = graph.linear(x, [block / f"{role}_proj" for role in "qkv"], self.width, widths, bias=self.has_bias["qkv"])
        if self.has_head_norms:
            *parts, values = graph.split(graph.reshape(x, 0, sum(widths) // size, size), [n // size for n in widths], 1)
            parts = [self.norm(graph, y, block / f"{role}_norm", size) for role, y in zip("qk", parts, strict=True)]
            x = graph.reshape(graph.node("Concat", *parts, values, axis=1), 0, sum(widths))
        is_local = self.layer_types[index] == LOCAL if self.layer_types else self.is_local(index)
        # A causal window counts the token itself.
        window = min(self.window - self.is_causal, self.max_tokens) if self.window is not None and is_local else -1
        kind = LOCAL if is_local and LOCAL in self.rotaries else GLOBAL
        rotary = graph.rotary(self.rotaries[kind], self.max_tokens, f"rotary.{kind}")
        x = graph.attention(
            x,
            self.heads,
            size,
            rotary=rotary,
            key_heads=self.key_heads,
            scale=self.scale,
            window=window,
            causal=int(self.is_causal),
        )
        return graph.linear(x, [block / "o_proj"], widths[0], self.width, bias=self.has_bias["output"])

    def feed_forward(self, graph: Builder, layer: Weights, x: str) -> str:
        block, bias = layer / "mlp", self.has_bias["mlp"]
        x = graph.linear(x, [block / "gate_proj", block / "up_proj"], self.width, self.inner_width, bias=bias)
        x = graph.gate(x, self.activation)
        return graph.linear(x, [block / "down_proj"], self.inner_width, self.width, bias=bias)

    def norm(self, graph: Builder, x: str, weights: Weights, width: int = 0) -> str:
        return graph.rms_norm(x, weights, width or self.width, self.epsilon, offset=self.norm_offset)

    def classify(self, graph: Builder, body: Weights, root: Weights, x: str, labels: int) -> str:
        return graph.head_linear(graph.pool(x, "last"), root / "score", self.width, labels, bias=False)

    def tag(self, graph: Builder, root: Weights, x: str, labels: int) -> str:
        return graph.head_linear(x, root / "score", self.width, labels, bias=self.has_bias["tags"])

    def answer(self, graph: Builder, checkpoint: Checkpoint, body: Weights, x: str, tokens: Sequence[int]) -> str:
        is_tied = self.ties_words and "lm_head.weight" not in checkpoint.tensors
        head, shape = (
            body / self.word_table if is_tied else Weights(checkpoint) / "lm_head",
            (self.vocabulary_size, self.width),
        )
        first, *others = (head.read("weight", shape, slice(token, token + 1)) for token in tokens)
        return graph.node("MatMul", graph.pool(x, "last"), graph.constant("answer.weight", (first - sum(others)).T))


class Mistral(Llama):
    """Every layer has the window, unless that is null."""

    usual_positions = 131_072

    def window_in(self, config: Config) -> int | None:
        self.layer_types = []
        return config.count("sliding_window", 4096) if config.with_nulls.get("sliding_window", True) else None
