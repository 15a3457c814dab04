"""The body of Triton's load request: a configuration, and model files in base64."""

import binascii
import reprlib

from bytemill.errors import InvalidArgument
from bytemill.http import schemas
from bytemill.http.context import parse_document
from bytemill.serving.management.load_request import read_load_parameters
from bytemill.serving.repository.triton_config import TritonConfig


def parse_load_request(body: bytes) -> tuple[dict[int, bytes], TritonConfig]:
    """The ONNX files by version, and the configuration."""
    return read_load_parameters(parse_document(schemas.LoadRequest, body).parameters or {}, _content)


def _content(key: str, text: str) -> bytes:
    try:
        return binascii.a2b_base64("".join(text.split()), strict_mode=True)  # `base64` wraps its lines
    except ValueError as error:
        raise InvalidArgument(f"parameter {reprlib.repr(key)} must be base64: {error}") from None
