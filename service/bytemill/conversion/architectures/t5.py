"""T5's encoder: an RMSNorm before each block, no biases, and a learned score for the distance between two tokens."""

import numpy as np

from bytemill.conversion.architectures.encoder import TIED_WORD_TABLES, Encoder
from bytemill.conversion.building.builder import Builder, activation_in
from bytemill.conversion.sources.config import Config
from bytemill.conversion.sources.weights import Weights
from bytemill.inputs.description import MAX_TOKEN_LIMIT

_MOST_BUCKETS = 1024


class T5(Encoder):
    word_tables = TIED_WORD_TABLES
    spare_tensors = ("encoder.embed_tokens.",)
    max_positions = MAX_TOKEN_LIMIT  # it has no table of them

    def __init__(self, config: Config) -> None:
        if "SequenceClassification" in str(config.values.get("architectures")):
            raise config.unsupported("architectures", "that head needs T5's decoder")
        self.vocabulary_size = config.count("vocab_size")
        self.width = config.count("d_model", 512)
        self.inner_width = config.count("d_ff", 2048)
        self.layer_count = config.count("num_layers")
        self.heads, self.head_size = config.count("num_heads", 8), config.count("d_kv", 64)
        self.epsilon = config.number("layer_norm_epsilon", 1e-6)
        kind = config.get("feed_forward_proj", "gated-gelu" if config.get("model_type", "") == "mt5" else "relu")
        self.is_gated = config.get("is_gated_act", kind.startswith("gated-"))
        usual = "gelu_new" if kind == "gated-gelu" else kind.removeprefix("gated-")
        self.activation = activation_in(config.with_defaults({"dense_act_fn": usual}), "dense_act_fn")
        self.buckets = config.count("relative_attention_num_buckets", 32, least=4)
        if self.buckets > _MOST_BUCKETS:
            raise config.invalid("relative_attention_num_buckets", f"at most {_MOST_BUCKETS}")
        self.reach = config.count("relative_attention_max_distance", 128, least=self.buckets // 4 + 1)

    def embed(self, graph: Builder, body: Weights) -> str:
        return graph.word_lookup(body / self.word_table, self.vocabulary_size, self.width)

    def layer(self, graph: Builder, body: Weights, x: str, index: int) -> str:
        first, second = (body / f"encoder.block.{index}.layer.{number}" for number in (0, 1))
        width, all_heads = self.width, self.heads * self.head_size
        y = graph.rms_norm(x, first / "layer_norm", width, self.epsilon)
        y = graph.linear(y, [first / f"SelfAttention.{role}" for role in "qkv"], width, all_heads, bias=False)
        table = body / "encoder.block.0.layer.0.SelfAttention.relative_attention_bias"  # which all layers share
        bias = distance_bias(graph, table, self.heads, self.buckets, self.reach, self.max_tokens)
        y = graph.attention(y, self.heads, self.head_size, bias=bias, scale=1.0)
        x = graph.node("Add", graph.linear(y, [first / "SelfAttention.o"], all_heads, width, bias=False), x)

        y, block = graph.rms_norm(x, second / "layer_norm", width, self.epsilon), second / "DenseReluDense"
        expand = [block / "wi_0", block / "wi_1"] if self.is_gated else [block / "wi"]
        y = graph.linear(y, expand, width, self.inner_width, bias=False)
        y = graph.gate(y, self.activation) if self.is_gated else graph.activation(y, self.activation)
        x = graph.node("Add", graph.linear(y, [block / "wo"], self.inner_width, width, bias=False), x)
        is_last = index == self.layer_count - 1
        return graph.rms_norm(x, body / "encoder.final_layer_norm", width, self.epsilon) if is_last else x


def distance_bias(graph: Builder, module: Weights, heads: int, buckets: int, reach: int, max_tokens: int) -> str:
    """The table that attention adds to its scores, from one that has a row for each bucket of key minus query.

    Each direction has half the buckets. Half of those hold one distance each, and the rest widen evenly until `reach`.
    """
    table, half, radius = module.read("weight", (buckets, heads)), buckets // 2, min(reach, max_tokens)
    exact, wide = half // 2, half - half // 2
    by_distance, step = list(range(min(exact, radius + 1))), 0
    for distance in range(exact, radius + 1):
        # Logarithms, compared as whole powers, since distances such as 16 lie exactly on a boundary.
        while step + 1 < wide and distance**wide * exact ** (step + 1) >= reach ** (step + 1) * exact**wide:
            step += 1
        by_distance.append(exact + step)
    rows = by_distance[::-1] + [bucket + half for bucket in by_distance[1:]]
    return graph.constant("position_bias", np.ascontiguousarray(table[rows].T))
