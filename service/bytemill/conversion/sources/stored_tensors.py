"""Where each tensor lies in a weight file, so that it can be read when it is needed, and in parts."""

import json
import math
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from bytemill.tensors import Array, Shape

# By the names that safetensors gives them.
FLOAT_TYPES = {"F32": "float32", "F16": "float16", "BF16": "bfloat16", "F64": "float64"}
INTEGER_TYPES = {"I8": "int8", "U8": "uint8", "I16": "int16", "I32": "int32", "I64": "int64"}
_TYPES = FLOAT_TYPES | INTEGER_TYPES | {"BOOL": "bool"}


def numpy_type(name: str) -> np.dtype[Any]:
    import ml_dtypes  # noqa: F401 (it teaches NumPy bfloat16)

    return np.dtype(_TYPES[name])


class StoredTensor(NamedTuple):
    """`start` counts the file's bytes, and `strides` count elements."""

    file: BinaryIO
    start: int
    dtype: str
    shape: Shape
    strides: Shape

    @property
    def span(self) -> int:
        """The number of elements from its first to its last."""
        steps = zip(self.shape, self.strides, strict=True)
        return 0 if 0 in self.shape else 1 + sum((size - 1) * stride for size, stride in steps)

    def read(self, rows: slice = slice(None)) -> Array:
        """The file is not mapped: its pages would count as the process's memory until the conversion ends."""
        part, dtype = self, numpy_type(self.dtype)
        if self.shape:
            first, stop, _ = rows.indices(self.shape[0])
            start = self.start + first * self.strides[0] * dtype.itemsize
            part = self._replace(start=start, shape=(max(stop - first, 0), *self.shape[1:]))
        content = np.empty(part.span * dtype.itemsize, np.uint8)
        self.file.seek(part.start)
        if self.file.readinto(content.data) != len(content):  # type: ignore[attr-defined]
            raise EOFError("it has shrunk since it was opened")
        return np.ndarray(part.shape, dtype, content, strides=[stride * dtype.itemsize for stride in self.strides])


def safetensors_in(file: BinaryIO) -> dict[str, StoredTensor]:
    """Raises ValueError for a damaged file. The library checks it, but does not tell where the tensors lie."""
    from safetensors import SafetensorError, safe_open

    try:
        names = safe_open(file.name, framework="numpy").keys()  # type: ignore[no-untyped-call,unused-ignore]
    except SafetensorError as error:
        raise ValueError(error) from None
    header, tensors = json.loads(file.read(int.from_bytes(file.read(8), "little"))), {}
    for name in names:
        start, shape = file.tell() + header[name]["data_offsets"][0], tuple(header[name]["shape"])
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        tensors[name] = StoredTensor(file, start, header[name]["dtype"], shape, strides)
    return tensors
