"""The arguments that describe a sliding window."""

from collections.abc import Sequence

from bytemill.binding.window import Window
from bytemill.layers import checks
from bytemill.layers.checks import Arguments
from bytemill.tensors import Array

PerAxis = int | Sequence[int] | Array


def window_arguments(rank: int, strides: object, pads: object, dilations: object) -> dict[str, list[int]]:
    """The three arguments as full lists."""
    return {
        "strides": _spread("strides", strides, rank, 1),
        "pads": _spread("pads", pads, 2 * rank, 0),
        "dilations": _spread("dilations", dilations, rank, 1),
    }


def _spread(name: str, value: object, count: int, low: int) -> list[int]:
    # A list of one is a mistake where there are several axes; a bare number is not.
    counts = [count] if isinstance(value, Sequence) or getattr(value, "ndim", 0) > 0 else [1, count]
    given = checks.integers(name, value, counts, low)
    return given if len(given) == count else given * count


def window_of(kernel: Sequence[int], arguments: Arguments) -> Window:
    strides, pads, dilations = (tuple(arguments[name]) for name in ("strides", "pads", "dilations"))
    return Window(tuple(kernel), strides, pads, dilations, arguments.get("ceil_mode", False))
