"""The matrix product with float16 weights."""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from .arithmetic import Array, fma, relu


@dataclass(frozen=True)
class GemmF16:
    weight: Array
    bias: Array | None = None
    _: KW_ONLY
    alpha: float = 1.0
    beta: float = 0.0
    transposed: bool = False
    relu: bool = False
    input_dtype: str = "float32"

    @np.errstate(all="ignore")
    def unpack(self) -> Array:
        return (np.float32(self.alpha) * self.weight.astype(np.float32)).astype(np.float16)

    @np.errstate(all="ignore")
    def __call__(self, a: Array, c: Array | None = None) -> Array:
        weight = self.unpack().T if self.transposed else self.unpack()
        v: Array = np.zeros((len(a), weight.shape[1]), np.float32)
        for column, row in zip(a.T, weight, strict=True):
            v = fma(column[:, None], row, v)
        if c is not None:
            v = v + np.float32(self.beta) * c
        if self.bias is not None:
            v = v + self.bias
        return relu(v) if self.relu else v
