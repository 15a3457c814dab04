"""MPNet: RoBERTa without token types, whose attention adds a learned bias for the distance between two tokens."""

import numpy as np

from bytemill.conversion.architectures.bert import LayerNames
from bytemill.conversion.architectures.roberta import Roberta
from bytemill.conversion.building.builder import Builder
from bytemill.conversion.sources.config import Config
from bytemill.conversion.sources.weights import Weights

_BUCKETS = 32
_REACH = 91  # all distances from here on share the last bucket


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

    def position_bias(self, graph: Builder, body: Weights) -> str:
        table = (body / "encoder.relative_attention_bias").read("weight", (_BUCKETS, self.heads))
        buckets = [_bucket(distance) for distance in range(-_REACH, _REACH + 1)]
        return graph.constant("position_bias", np.ascontiguousarray(table[buckets].T))


def _bucket(key_minus_query: int) -> int:
    """Each direction has 16 buckets: one for each distance below 8, and then two for each doubling."""
    distance = abs(key_minus_query)
    bucket = distance if distance < 8 else min(7 + (distance * distance // 64).bit_length(), 15)
    return bucket + 16 * (key_minus_query > 0)
