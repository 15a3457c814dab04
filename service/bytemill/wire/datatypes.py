"""The protocol's datatype names and their NumPy dtypes."""

import re
import reprlib
from typing import Any

import numpy as np

from bytemill.errors import InvalidArgument

DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype("?"),
    "UINT8": np.dtype("u1"),
    "UINT16": np.dtype("<u2"),
    "UINT32": np.dtype("<u4"),
    "UINT64": np.dtype("<u8"),
    "INT8": np.dtype("i1"),
    "INT16": np.dtype("<i2"),
    "INT32": np.dtype("<i4"),
    "INT64": np.dtype("<i8"),
    "FP16": np.dtype("<f2"),
    "FP32": np.dtype("<f4"),
    "FP64": np.dtype("<f8"),
    "BYTES": np.dtype(object),  # each element is a `bytes`
}
_NAMES = {dtype: name for name, dtype in DTYPES.items()}
# Quoted names and files such as `resnet.int8.onnx` are not types, so a quotation is matched too, and left alone.
_DTYPE_IN_TEXT = re.compile(
    r"""(?<!\w)'[^']*'|"[^"]*"|(?<![\w./-])(u?int(?:8|16|32|64)|float(?:16|32|64)|bool)\b(?![./-]\w)"""
)


def dtype_of(datatype: object) -> np.dtype[Any]:
    """The dtype that a datatype name, such as `FP32`, stands for."""
    if isinstance(datatype, str) and datatype in DTYPES:
        return DTYPES[datatype]
    raise InvalidArgument(f"datatype is {reprlib.repr(datatype)}, but must be one of {', '.join(DTYPES)}")


def datatype_of(dtype: np.dtype[Any]) -> str:
    """The datatype name for a dtype of either byte order. Strings of any kind are `BYTES`."""
    if dtype.kind in "SUT":
        return "BYTES"
    if name := _NAMES.get(dtype) or _NAMES.get(dtype.newbyteorder("<")):
        return name
    raise InvalidArgument(f"dtype {dtype} has no datatype in the protocol, which has {', '.join(DTYPES)}")


def with_datatype_names(message: str) -> str:
    """A message of the library's, with the protocol's names in place of NumPy's: FP32 for float32."""
    return _DTYPE_IN_TEXT.sub(lambda found: _NAMES[np.dtype(found[1])] if found[1] else found[0], message)
