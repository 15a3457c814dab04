"""Plans for attention."""

import numpy as np

from bytemill._native import lib
from bytemill.binding import machine
from bytemill.binding.plan import Plan
from bytemill.tensors import Shape


def plan_attention(
    output_shape: Shape, sequences: int, heads: int, scale: float, window: int, bias: Shape | None, rotary: Shape | None
) -> Plan:
    """Attention within sequences that lie end to end. `bias` and `rotary` are the shapes of those inputs, if given."""
    tokens, width = output_shape
    options = {
        "tokens": tokens,
        "sequences": sequences,
        "heads": heads,
        "head_size": width // heads,
        "scale": scale,
        "window": window,
        "has_position_bias": bias is not None,
        "has_rotary": rotary is not None,
        "bias_radius": bias[1] // 2 if bias else 0,
        "rotary_positions": rotary[0] if rotary else 0,
    }
    return Plan(
        lib.bm_attention_plan,
        options,
        machine.native_isa(),
        output_shape=output_shape,
        output_dtype=np.dtype(np.float32),
    )
