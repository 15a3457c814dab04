"""The native reader of JSON arrays of numbers and booleans."""

from functools import cache
from typing import Any

import numpy as np

from bytemill._native import ffi, lib
from bytemill.tensors import Array


class BadElement(Exception):
    """The element that starts at `position` in the body is not valid JSON, or does not suit the tensor's dtype."""

    def __init__(self, position: int) -> None:
        self.position = position


def read_array(body: bytes, start: int, stop: int, tensor: Array, nested: bool, non_finite: bool) -> int:
    """Fill a flat `tensor` from `body[start:stop]`, which ends with `]`, and count all the elements there.

    If the array is `nested`, its inner brackets are passed over, unchecked. The GIL is released meanwhile.
    """
    options = _format(tensor.dtype, nested, non_finite)
    output = ffi.NULL if tensor.dtype.hasobject else ffi.from_buffer(tensor)
    count: int = lib.bm_read_json_array(ffi.from_buffer(body), start, stop, options, output, len(tensor))
    if count < 0:
        raise BadElement(start - count)
    return count


@cache
def _format(dtype: np.dtype[Any], nested: bool, non_finite: bool) -> Any:
    return ffi.new("bm_json_format *", (dtype.kind.encode(), dtype.itemsize, nested, non_finite))
