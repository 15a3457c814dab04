"""Fast, bit-exact CPU inference for text, image and other ONNX models."""

from importlib import import_module
from typing import TYPE_CHECKING

from bytemill.binding.machine import available_isas, isa
from bytemill.conversion.loading import load
from bytemill.errors import Error, InvalidArgument, LimitExceeded, UnsupportedModel
from bytemill.layers.conv import Conv
from bytemill.layers.embedding_bag import EmbeddingBag
from bytemill.layers.float_conv import FloatConv
from bytemill.layers.gemm_f16 import GemmF16
from bytemill.layers.pool import AveragePool, MaxPool
from bytemill.layers.sequence_pool import SequencePool
from bytemill.runtime import Model

if TYPE_CHECKING:
    from bytemill.client import AsyncClient, Client, ConnectionFailed, ServerError
    from bytemill.conversion.converting import convert

__all__ = [
    "AsyncClient",
    "AveragePool",
    "Client",
    "ConnectionFailed",
    "Conv",
    "EmbeddingBag",
    "Error",
    "FloatConv",
    "GemmF16",
    "InvalidArgument",
    "LimitExceeded",
    "MaxPool",
    "Model",
    "SequencePool",
    "ServerError",
    "UnsupportedModel",
    "available_isas",
    "convert",
    "isa",
    "load",
]

if not TYPE_CHECKING:  # so that a misspelt name stays a type error

    def __getattr__(name: str) -> object:
        """Import the client and the converter, and httpx and onnx with them, on first use."""
        if name == "convert":
            return import_module("bytemill.conversion.converting").convert
        if name in __all__:
            return getattr(import_module("bytemill.client"), name)
        raise AttributeError(f"module 'bytemill' has no attribute {name!r}")
