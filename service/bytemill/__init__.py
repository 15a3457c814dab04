"""Fast, bit-exact CPU inference for quantized networks."""

from bytemill.errors import Error, InvalidArgument, LimitExceeded, UnsupportedModel
from bytemill.layers.machine import available_isas, isa

__all__ = [
    "Error",
    "InvalidArgument",
    "LimitExceeded",
    "UnsupportedModel",
    "available_isas",
    "isa",
]
