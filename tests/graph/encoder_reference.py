"""The encoder's operators in NumPy, written from docs/stored-format.md."""

import math

import numpy as np

from tests.layers.reference.arithmetic import fma

F = np.float32


def hadamard(x, block):
    """Along the last axis, with the additions in the documented order."""
    x = x.copy()
    index = np.arange(x.shape[-1])
    for distance in (1 << power for power in range(block.bit_length() - 1)):
        partner = x[..., index ^ distance]
        x = np.where(index & distance, partner - x, x + partner)
    return x


def dynamic_dense(x, weight, weight_scale, bias, rotation):
    """Bit for bit."""
    rotated = hadamard(x, rotation)
    low, high = rotated.min(-1, initial=0, keepdims=True), rotated.max(-1, initial=0, keepdims=True)
    span = high - low
    usable = np.isfinite(span) & (span >= 2.0**-100)
    steps = np.where(usable, F(255) / np.where(usable, span, 1), 0)
    zero_point = np.rint(-np.where(usable, low, 0) * steps)
    codes = np.clip(np.rint(np.where(usable, rotated, 0) * steps) + zero_point, 0, 255)
    sums = ((codes - zero_point).astype(np.float64) @ weight.T.astype(np.float64)).astype(F)
    scale = np.where(usable, span / F(255), np.where(np.isfinite(span), F(0), F(np.nan)))
    return fma(sums, weight_scale * scale, np.broadcast_to(bias, sums.shape))


def gelu(x):
    return x * np.vectorize(math.erfc)(-x.astype(np.float64) / math.sqrt(2)) / 2


def attention(
    qkv, offsets, heads, scale, window=-1, position_bias=None, rotary=None, position_vectors=None, causal=False
):
    """In float64."""
    results = []
    for rows in np.split(qkv.astype(np.float64), offsets[1:-1]):
        length, width = len(rows), qkv.shape[1] // 3
        q, k, v = rows.reshape(length, 3, heads, width // heads).transpose(1, 2, 0, 3)
        if rotary is not None:
            cos, sin = np.split(rotary[:length], 2, axis=-1)
            halves = (np.split(x, 2, axis=-1) for x in (q, k))
            q, k = (np.concatenate([a * cos - b * sin, b * cos + a * sin], -1) for a, b in halves)
        scores = scale * q @ k.transpose(0, 2, 1)
        distance = np.arange(length) - np.arange(length)[:, None]
        if position_bias is not None:
            radius = position_bias.shape[1] // 2
            scores += position_bias[:, distance.clip(-radius, radius) + radius]
        if position_vectors is not None:
            by_head = position_vectors.reshape(2, -1, heads, width // heads).transpose(0, 2, 3, 1)
            column, tokens = distance + position_vectors.shape[1] // 2, np.arange(length)
            scores += scale * ((q @ by_head[0])[:, tokens[:, None], column] + (k @ by_head[1])[:, tokens, column])
        if causal:
            scores[:, distance > 0] = -np.inf
        if window >= 0:
            scores[:, abs(distance) > window] = -np.inf
        weights = np.exp(scores - scores.max(-1, initial=-np.inf, keepdims=True))
        results.append((weights @ v / weights.sum(-1, keepdims=True)).transpose(1, 0, 2).reshape(length, width))
    return np.concatenate(results)
