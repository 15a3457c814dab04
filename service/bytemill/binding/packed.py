"""A product's weights, as a file gives them and once they are packed."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from bytemill._native import ffi, lib
from bytemill.binding.plan import check
from bytemill.binding.window import Window
from bytemill.tensors import Array, Shape

Format = Literal["float32", "float16", "int16", "int8_by_row", "blocks", "int8"]
"""How a product's weights are held, which decides what it does with its input.

int8 takes bytes of a calibrated range. The others take float32, which int16 and int8_by_row round as they run.
"""


@dataclass(frozen=True, eq=False)
class Weights:
    """A constant whose axis 0 is the output channels. Integers have a scale, and perhaps a zero point, for each."""

    values: Array
    scale: Array | None = None
    zero_point: Array | None = None

    @property
    def shape(self) -> Shape:
        return self.values.shape

    def channels_last(self) -> Array:
        """The values as the packers take them: [outputs, *kernel, channels in a group]."""
        return self.values.transpose(0, *range(2, self.values.ndim), 1)

    def real(self) -> Array:
        if self.scale is None or self.zero_point is None:
            return self.values.astype(np.float32, copy=False)
        column = (-1,) + (1,) * (self.values.ndim - 1)
        centred = self.values.astype(np.int32) - self.zero_point.reshape(column)
        result: Array = centred.astype(np.float32) * self.scale.reshape(column)
        return result


@dataclass(frozen=True, eq=False, kw_only=True)
class BlockWeights(Weights):
    """A matrix of integers of 2, 4 or 8 bits, which stay that small in memory. The first of a byte has its low bits.

    Each `block` of them along the depth has a scale and a zero point, as float32 [outputs, blocks].
    """

    depth: int
    bits: int
    block: int

    @property
    def shape(self) -> Shape:
        return len(self.values), self.depth


@dataclass(frozen=True)
class ProductShape:
    """What packed weights depend on. `window` has no pads, since only a plan needs those."""

    window: Window
    groups: int
    channels: int
    outputs: int

    @classmethod
    def of(cls, weight_shape: Shape, window: Window, groups: int = 1) -> Self:
        """For weights of [outputs, channels in a group, *kernel]."""
        unpadded = Window(window.kernel, window.strides, (), window.dilations)
        return cls(unpadded, groups, groups * weight_shape[1], weight_shape[0])

    @property
    def weight_shape(self) -> Shape:
        return (self.outputs, self.channels // self.groups, *self.window.kernel)

    @cached_property
    def native(self) -> Any:
        """A `bm_conv_shape *`."""
        return ffi.new("bm_conv_shape *", [self.window.native(), self.groups, self.channels, self.outputs])


@dataclass(frozen=True, eq=False)
class PackedWeights:
    """Weights in a kernel's layout. The bytes may come from the cache, so their header is checked against the rest."""

    block: Array
    format: Format
    shape: ProductShape

    def __post_init__(self) -> None:
        kind = lib.BM_PACKED_CONV if self.format == "int8" else lib.BM_PACKED_PRODUCT
        check(lib.bm_packed_check(self.pointer, self.block.nbytes, kind, self.shape.native))

    @property
    def pointer(self) -> Any:
        return ffi.from_buffer(self.block)

    @property
    def nbytes(self) -> int:
        return self.block.nbytes

    @property
    def kernel_name(self) -> str:
        name: str = ffi.string(lib.bm_packed_kernel_name(self.pointer)).decode()
        return name


def floats(values: Array | None) -> Any:
    """A `const float *` for a packing function, which is NULL for None."""
    return ffi.NULL if values is None else ffi.from_buffer("float[]", np.array(values, np.float32, order="C"))


def integers(values: Array | None) -> Any:
    """The same for a `const int32_t *`."""
    return ffi.NULL if values is None else ffi.from_buffer("int32_t[]", np.array(values, np.int32, order="C"))
