"""MPNet: RoBERTa without token types, whose attention adds a learned bias for the distance between two tokens."""

from bytemill.conversion.architectures.bert import LayerNames
from bytemill.conversion.architectures.roberta import Roberta
from bytemill.conversion.architectures.t5 import distance_bias
from bytemill.conversion.building.builder import Builder
from bytemill.conversion.sources.config import Config
from bytemill.conversion.sources.weights import Weights

_BUCKETS, _REACH = 32, 128


class MpNet(Roberta):
    modules = LayerNames(
        qkv=("attention.attn.q", "attention.attn.k", "attention.attn.v"),
        attention_output="attention.attn.o",
        attention_norm="attention.LayerNorm",
    )

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        config.require({"relative_attention_num_buckets": _BUCKETS})
        self.type_count = 0
        self.count_positions_after(1)  # fixed, whatever config.json says

    def attend(self, graph: Builder, body: Weights, layer: Weights, qkv: str) -> str:
        table = body / "encoder.relative_attention_bias"
        bias = distance_bias(graph, table, self.heads, _BUCKETS, _REACH, self.max_tokens)
        return graph.attention(qkv, self.heads, self.head_size, bias=bias)
