"""The Open Inference Protocol's message bodies, shared by the server and the client."""

from bytemill.wire.datatypes import DTYPES, datatype_of, dtype_of
from bytemill.wire.messages import HEADER_LENGTH, Message, decode_message, encode_message

__all__ = [
    "DTYPES",
    "HEADER_LENGTH",
    "Message",
    "datatype_of",
    "decode_message",
    "dtype_of",
    "encode_message",
]
