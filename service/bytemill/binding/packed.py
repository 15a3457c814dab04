"""Packed weights that belong to a step of a network, and to no public layer."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bytemill._native import ffi, lib
from bytemill.binding.plan import check
from bytemill.tensors import Array


@dataclass(frozen=True, eq=False)
class PackedWeights:
    """Bytes of one `bm_packed_kind`. They may come from the cache, so their header is checked against the rest."""

    block: Array
    kind: int
    depth: int
    outputs: int

    def __post_init__(self) -> None:
        shape = ffi.new("bm_conv_shape *", {"groups": 1, "in_channels": self.depth, "out_channels": self.outputs})
        check(lib.bm_packed_check(self.pointer, self.block.nbytes, self.kind, shape))

    @property
    def pointer(self) -> Any:
        return ffi.from_buffer(self.block)

    @property
    def kernel_name(self) -> str:
        name: str = ffi.string(lib.bm_packed_kernel_name(self.pointer)).decode()
        return name


def floats(values: Array | None) -> Any:
    """A `const float *` for a packing function, which is NULL for None."""
    return ffi.NULL if values is None else ffi.from_buffer("float[]", np.require(values, np.float32, ("C", "A")))
