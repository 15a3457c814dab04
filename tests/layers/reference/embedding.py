"""Pooling over rows of a table."""

from dataclasses import KW_ONLY, dataclass
from itertools import pairwise

import numpy as np

from .arithmetic import Array, fma, maximum


@dataclass(frozen=True)
class EmbeddingBag:
    weight: Array
    _: KW_ONLY
    mode: str = "sum"
    bits: int | None = None
    weighted: bool = False

    @np.errstate(all="ignore")
    def unpack(self) -> Array:
        if not self.bits:
            return self.weight
        x, stored = self.weight.astype(np.float32), np.float32 if self.bits == 8 else np.float16
        bias = x.min(1, keepdims=True).astype(stored).astype(np.float32)
        scale = ((x.max(1, keepdims=True) - bias) / np.float32(2**self.bits - 1)).astype(stored).astype(np.float32)
        codes = np.where(scale == 0, 0, np.clip(np.rint((x - bias) / scale), 0, 2**self.bits - 1)).astype(int)
        return fma(*np.broadcast_arrays(codes, scale, bias))

    @np.errstate(all="ignore")
    def __call__(self, indices: Array, offsets: Array, weights: Array | None = None) -> Array:
        rows = self.unpack().astype(np.float32)[indices]
        factors = np.ones((len(indices), 1), np.float32) if weights is None else weights[:, None]
        y = np.zeros((len(offsets) - 1, rows.shape[1]), np.float32)
        for bag, (start, end) in enumerate(pairwise(offsets)):
            v = np.full(rows.shape[1], -np.inf if self.mode == "max" else -0.0, np.float32)
            for w, x in zip(factors[start:end], rows[start:end], strict=True):
                v = maximum(v, w * x) if self.mode == "max" else fma(w, x, v)
            if start < end:
                y[bag] = v * (np.float32(1) / np.float32(end - start)) if self.mode == "average" else v
        return y
