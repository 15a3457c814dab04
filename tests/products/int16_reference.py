"""The int16 product in NumPy, bit for bit, written from docs/stored-format.md. Its sums are int64, so none can wrap."""

import numpy as np

from tests.layers.reference.arithmetic import fma

F = np.float32


def squared_lengths(x):
    padded = np.pad(x, ((0, 0), (0, -x.shape[1] % 16))).reshape(len(x), -1, 16)
    sums = np.zeros((len(x), 16), F)
    for values in padded.transpose(1, 0, 2):
        sums = fma(values, values, sums)
    while sums.shape[1] > 1:
        sums = np.add(*np.split(sums, 2, axis=1))
    return sums


def words_and_scales(x, steps, caps):
    squares = squared_lengths(x)
    boost = np.where((squares >= 2.0**-100) & (squares <= 2.0**120), F(1), np.where(squares < 1, F(2**100), F(2**-80)))
    x = x * boost
    length = np.sqrt(squared_lengths(x))
    if caps:
        length = np.maximum(length, abs(x).max(1, keepdims=True) * (F(steps) / F(32767)))
    usable = np.isfinite(length) & (length > 0)
    words = np.where(usable, np.rint(x * (F(steps) / length)), 0).astype(np.int64)
    assert abs(words).max(initial=0) <= 32767
    return words, np.where(np.isfinite(length), length * (F(1) / F(steps)) / boost, F(np.nan))


@np.errstate(all="ignore")
def product(x, weights, bias):
    """x @ weights.T + bias."""
    depth = x.shape[1]
    part_depth = -(-depth // -(-depth // 512))
    part_depth += -part_depth % 32
    y = np.broadcast_to(bias, (len(x), len(weights)))
    for first in range(0, depth, part_depth):
        rows, row_scales = words_and_scales(x[:, first : first + part_depth], 32700, caps=False)
        columns, column_scales = words_and_scales(weights[:, first : first + part_depth], 65400, caps=True)
        sums = rows @ columns.T
        assert abs(sums).max(initial=0) < 2**31
        y = fma(sums.astype(F), column_scales.T * row_scales, y)
    return y


def windows_of(x, window):
    """For channels-last x, each output pixel's window as [batch, *output, *kernel, channels]."""
    axes = len(window.kernel)
    padded = np.pad(x, [(0, 0), *zip(window.pads[:axes], window.pads[axes:], strict=True), (0, 0)])
    spans = [window.span(axis) for axis in range(axes)]
    views = np.lib.stride_tricks.sliding_window_view(padded, spans, range(1, 1 + axes))
    strided = tuple(slice(None, None, step) for step in (1, *window.strides, 1, *window.dilations))
    return np.moveaxis(views[strided], 1 + axes, -1)


def convolution(x, weights, bias, window, groups, multiply=product):
    """`weights` is [outputs, channels in a group, *kernel]."""
    windows = windows_of(x, window) if window.kernel else x
    shape = windows.shape[: 1 + len(window.kernel)]
    parts = zip(np.split(windows, groups, -1), np.split(weights, groups), np.split(bias, groups), strict=True)
    results = [
        multiply(a.reshape(np.prod(shape), -1), np.moveaxis(w, 1, -1).reshape(len(w), -1), b) for a, w, b in parts
    ]
    return np.concatenate(results, 1).reshape(*shape, -1)
