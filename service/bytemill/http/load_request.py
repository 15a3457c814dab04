"""The body of Triton's load request: a configuration, and model files in base64."""

import binascii
import re
import reprlib

from bytemill.errors import InvalidArgument
from bytemill.http import schemas
from bytemill.http.context import parse_document
from bytemill.serving.names import VERSION_PATTERN
from bytemill.serving.repository.triton_config import TritonConfig, parse_config
from bytemill.wire.messages import parse_object

# Only the number is taken from a key. The rest never names anything on disk.
_FILE_KEY = re.compile(rf"file:({VERSION_PATTERN})/(?!\.)[^/\\]+")


def parse_load_request(body: bytes) -> tuple[dict[int, bytes], TritonConfig]:
    """The ONNX files by version, and the configuration."""
    files: dict[int, bytes] = {}
    config = TritonConfig()
    for key, value in (parse_document(schemas.LoadRequest, body).parameters or {}).items():
        if key == "config":
            config = _config(value)
        elif not (parts := _FILE_KEY.fullmatch(key)):
            raise InvalidArgument(f"parameter {reprlib.repr(key)} must be config, or like file:1/model.onnx")
        elif int(parts[1]) in files:
            raise InvalidArgument(f"version {parts[1]} has several files; send one ONNX file with its weights inlined")
        else:
            files[int(parts[1])] = _content(key, value)
    return files, config


def _config(text: str) -> TritonConfig:
    try:
        fields = parse_object(text.encode())
    except InvalidArgument:
        raise InvalidArgument(f"config is {reprlib.repr(text)}, but must be a JSON object in a string") from None
    return parse_config(fields)


def _content(key: str, text: str) -> bytes:
    try:
        return binascii.a2b_base64("".join(text.split()), strict_mode=True)  # `base64` wraps its lines
    except ValueError as error:
        raise InvalidArgument(f"parameter {reprlib.repr(key)} must be base64: {error}") from None
