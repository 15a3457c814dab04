"""The parameters of Triton's load request: a configuration, and model files."""

import re
import reprlib
from collections.abc import Callable, Mapping
from typing import TypeVar

from bytemill.errors import InvalidArgument
from bytemill.serving.names import VERSION_PATTERN
from bytemill.serving.repository.triton_config import TritonConfig, parse_config
from bytemill.wire.json_objects import parse_object

# Only the number is taken from a key. The rest never names anything on disk.
_FILE_KEY = re.compile(rf"file:({VERSION_PATTERN})/(?!\.)[^/\\]+")

T = TypeVar("T")


def read_load_parameters(
    parameters: Mapping[str, T], content_of: Callable[[str, T], bytes]
) -> tuple[dict[int, bytes], TritonConfig]:
    """The ONNX files by version, and the configuration. `content_of` is given a file's key and value."""
    files: dict[int, bytes] = {}
    config = TritonConfig()
    for key, value in parameters.items():
        if key == "config":
            config = _config(value)
        elif not (parts := _FILE_KEY.fullmatch(key)):
            raise InvalidArgument(f"parameter {reprlib.repr(key)} must be config, or like file:1/model.onnx")
        elif int(parts[1]) in files:
            raise InvalidArgument(f"version {parts[1]} has several files; send one ONNX file with its weights inlined")
        else:
            files[int(parts[1])] = content_of(key, value)
    return files, config


def _config(text: object) -> TritonConfig:
    try:
        fields = parse_object(text.encode() if isinstance(text, str) else b"")
    except InvalidArgument:
        raise InvalidArgument(f"config is {reprlib.repr(text)}, but must be a JSON object in a string") from None
    return parse_config(fields)
