"""The weights with which an image is resized along one axis.

They are those of Pillow's `resize`, which the models' own processors call. Pillow computes them with the C library's
sine, and lets the compiler fuse its arithmetic, so its last bit can depend on the CPU. Here every step is exactly
rounded. Only the outputs that survive the crop are computed.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bytemill.binding import machine
from bytemill.binding.images import WEIGHT_BITS, Taps
from bytemill.caches import SharedCache
from bytemill.inputs.image_settings import Filter
from bytemill.tensors import Array

_SINE_SERIES = [(-1) ** power / math.factorial(2 * power + 1) for power in range(11, -1, -1)]


class Axis(NamedTuple):
    """Of the `pixels` on an axis, `extent` from `start` on become `resized` pixels. Of those, `kept` are wanted."""

    pixels: int
    start: float
    extent: float
    resized: int
    kept: range


def _sin_pi(x: Array) -> Array:
    whole = np.rint(x)
    angle = (x - whole) * math.pi
    return np.asarray((1 - 2 * (whole % 2)) * angle * np.polyval(_SINE_SERIES, angle * angle))


def _sinc(x: Array) -> Array:
    return np.asarray(np.divide(_sin_pi(x), x * math.pi, out=np.ones_like(x), where=x != 0))


def _cubic(x: Array) -> Array:
    x = abs(x)
    return np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, np.where(x < 2, (((x - 5) * x + 8) * x - 4) * -0.5, 0))


def _hamming(x: Array) -> Array:
    return np.where(abs(x) < 1, _sinc(x) * (float(np.float32(0.54)) + float(np.float32(0.46)) * _sin_pi(x + 0.5)), 0)


# How far each filter reaches, and its value at a distance.
_FILTERS: dict[Filter, tuple[float, Callable[[Array], Array]]] = {
    "box": (0.5, lambda x: np.where((x > -0.5) & (x <= 0.5), 1.0, 0.0)),
    "bilinear": (1, lambda x: np.maximum(1 - abs(x), 0)),
    "linear": (1, lambda x: np.maximum(1 - abs(x), 0)),
    "hamming": (1, _hamming),
    "bicubic": (2, _cubic),
    "lanczos": (3, lambda x: np.where(abs(x) < 3, _sinc(x) * _sinc(x / 3), 0)),
}

# Photos come in few sizes, and computing the weights takes as long as applying them.
_known: SharedCache[tuple[Axis, Filter], Taps] = SharedCache(256, 2 * 2**20, lambda taps: taps.weights.nbytes)


def taps_of(axis: Axis, name: Filter) -> Taps:
    try:
        return _known[axis, name]
    except KeyError:
        with machine.standard_floats():
            return _known.keep((axis, name), _nearest(axis) if name == "nearest" else _weighted(axis, name))


def _nearest(axis: Axis) -> Taps:
    """Pillow adds up its steps one by one, and the rounding of that sum settles the ties."""
    steps = np.full(axis.kept.stop, axis.extent / axis.resized)
    steps[0] = axis.start + steps[0] / 2
    first = np.minimum(np.cumsum(steps)[axis.kept.start :], axis.pixels - 1).astype(np.int32)
    return Taps(first, np.full((len(first), 1), 1 << WEIGHT_BITS, np.int32))


def _weighted(axis: Axis, name: Filter) -> Taps:
    reach, function = _FILTERS[name]
    scale = axis.extent / axis.resized
    # When shrinking, Pillow's filters cover all the pixels that make up an output. OpenCV's reads the nearest two.
    stretch = 1 if name == "linear" else max(scale, 1)
    centres = axis.start + (np.arange(axis.kept.start, axis.kept.stop)[:, None] + 0.5) * scale
    low = np.maximum(np.trunc(centres - reach * stretch + 0.5), 0)
    high = np.minimum(np.trunc(centres + reach * stretch + 0.5), axis.pixels)
    count = int((high - low).max())
    first = np.minimum(low, axis.pixels - count)
    places = first + np.arange(count)
    weights = np.where((places >= low) & (places < high), function((places - centres + 0.5) * (1 / stretch)), 0)
    totals = np.cumsum(weights, axis=1)[:, -1:]  # a running sum has one order
    weights = weights / np.where(totals == 0, 1, totals) * (1 << WEIGHT_BITS)
    return Taps(first[:, 0].astype(np.int32), (weights + np.copysign(0.5, weights)).astype(np.int32))
