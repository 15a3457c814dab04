"""Qwen2 is Llama with a bias for queries, keys and values. Qwen3 normalizes each head's queries and keys instead."""

from bytemill.conversion.architectures.llama import Llama
from bytemill.conversion.sources.config import Config


class Qwen(Llama):
    """The layers from `max_window_layers` on may have a window."""

    usual_positions = 32_768

    def window_in(self, config: Config) -> int | None:
        self.first_local = config.count("max_window_layers", 28, least=0)
        has_window = config.get("use_sliding_window", False) and config.with_nulls.get("sliding_window", True)
        return config.count("sliding_window", 4096) if has_window else None

    def is_local(self, index: int) -> bool:
        return index >= self.first_local


class Qwen2(Qwen):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.has_bias |= {"qkv": True, "output": False}


class Qwen3(Qwen):
    usual_head_size = 128
    has_head_norms = True
