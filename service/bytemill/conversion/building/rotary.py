"""Rotary position embeddings, plain or scaled: from config.json to the table that attention reads.

The last bit of a library's sine, logarithm or power depends on the CPU, and a converted file must not. So this uses
only decimals, and arithmetic that IEEE 754 rounds in one way.
"""

import math
from decimal import Context, Decimal
from typing import NamedTuple

import numpy as np

from bytemill.conversion.sources.config import Config
from bytemill.tensors import Array

_TAYLOR_TERMS = 16  # within pi of 0, the next is below 1e-19
_DECIMALS = Context(prec=30)
_LARGEST_HEAD = 4096
_ORIGINAL = "original_max_position_embeddings"
# Each kind of scaling, and the settings that it reads.
_SCALINGS = {
    "default": (),
    "linear": (),
    "dynamic": (),  # it starts only past max_position_embeddings, which no text may pass
    "ntk": (),
    "llama3": ("low_freq_factor", "high_freq_factor"),
    "yarn": ("attention_factor", "beta_fast", "beta_slow", "mscale", "mscale_all_dim", "truncate", "finetuned"),
}


class Rotary(NamedTuple):
    """The angle by which each pair of a head's elements turns from one position to the next, and a factor for both."""

    frequencies: tuple[float, ...]
    gain: float = 1.0

    def table(self, positions: int) -> Array:
        """For each position, the cosines of its angles and then their sines."""
        # The model was trained on angles that are rounded to float32.
        x = (np.arange(positions, dtype=np.float32)[:, None] * np.array(self.frequencies, np.float32)).astype(float)
        x -= np.rint(x / math.tau) * math.tau
        cosine, sine = np.ones_like(x), np.ones_like(x)
        for n in range(2 * _TAYLOR_TERMS, 0, -2):
            cosine = 1 - cosine * x * x / (n * (n - 1))
            sine = 1 - sine * x * x / (n * (n + 1))
        return np.asarray(np.concatenate([cosine, sine * x], axis=1) * self.gain, np.float32)


def rotary_in(config: Config, head_size: int, base: float, *, layer_type: str = "", is_scaled: bool = True) -> Rotary:
    """What config.json says, in the spelling of transformers 4 or 5. `base` applies where it has no `rope_theta` there.

    Release 5 may have a section for each `layer_type`. Release 4 has `rope_scaling`, for the layers that are scaled.
    """
    if head_size % 2 or head_size > _LARGEST_HEAD:
        raise config.invalid("num_attention_heads", f"such that each head has an even size, up to {_LARGEST_HEAD}")
    own = config.section("rope_parameters").section(layer_type) if layer_type else config.section("rope_parameters")
    base = own.number("rope_theta", base)
    if is_scaled and config.section("rope_scaling").values:
        own = config.section("rope_scaling")
    kind = own.choice("rope_type" if "rope_type" in own else "type", _SCALINGS, "default")
    usual = ["rope_type", "type", "rope_theta", "partial_rotary_factor", "factor", _ORIGINAL]
    own.refuse_others([*usual, *_SCALINGS[kind]])
    for settings in (config, own):
        settings.require({"partial_rotary_factor": 1})
    base = own.number("rope_theta", base)
    factor = 1.0 if kind in ("default", "dynamic") else own.number("factor", 0)
    exponents = np.arange(0, head_size, 2, dtype=np.float32) / np.float32(head_size)
    stretched = base * factor if kind == "ntk" else base
    plain = 1 / np.array([_power(stretched, float(exponent)) for exponent in exponents], np.float32)
    if kind not in ("llama3", "yarn"):
        return Rotary(tuple((plain / (_power(factor, 2 / head_size) if kind == "ntk" else factor)).tolist()))

    # Pairs that turn often within the positions of training stay as they are, and the slow ones are slowed by `factor`.
    trained = config.count(_ORIGINAL, own.count(_ORIGINAL, config.values.get("max_position_embeddings")))
    if kind == "llama3":
        low, high = own.number("low_freq_factor", 0), own.number("high_freq_factor", 0)
        kept, gain = _ramp(trained / (math.tau / plain), low, high), 1.0
    else:
        if base <= 1:
            raise own.invalid("rope_theta", "above 1")
        kept, gain = 1 - _yarn_ramp(own, head_size, base, trained), _yarn_gain(own, factor)
    return Rotary(tuple((plain / factor * (1 - kept) + plain * kept).tolist()), gain)


def _yarn_ramp(settings: Config, head_size: int, base: float, trained: int) -> Array:
    turns = settings.number("beta_fast", 32), settings.number("beta_slow", 1)
    low, high = (head_size * _log(trained / (count * math.tau)) / (2 * _log(base)) for count in turns)
    if settings.get("truncate", True):
        low, high = math.floor(low), math.ceil(high)
    return _ramp(np.arange(head_size // 2, dtype=np.float32), max(low, 0), min(high, head_size - 1))


def _yarn_gain(settings: Config, factor: float) -> float:
    growth = 0.1 * _log(max(factor, 1))
    gain = 1 + growth
    if settings.values.get("mscale") and settings.values.get("mscale_all_dim"):
        gain = (1 + growth * settings.number("mscale", 0)) / (1 + growth * settings.number("mscale_all_dim", 0))
    return settings.number("attention_factor", gain)


def _ramp(x: Array, low: float, high: float) -> Array:
    """0 up to `low`, and 1 from `high` on."""
    return np.clip((x - low) / (high - low or 0.001), 0, 1)


def _power(base: float, exponent: float) -> float:
    return float(_DECIMALS.power(Decimal(base), Decimal(exponent)))


def _log(x: float) -> float:
    return float(_DECIMALS.ln(Decimal(x)))
