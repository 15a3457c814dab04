"""The table of layers by operator name, which the PUT route, saving and loading all use."""

import inspect
from collections.abc import Mapping

from bytemill.errors import InvalidArgument
from bytemill.layers import checks
from bytemill.layers.conv import Conv
from bytemill.layers.embedding_bag import EmbeddingBag
from bytemill.layers.float_conv import FloatConv
from bytemill.layers.gemm_f16 import GemmF16
from bytemill.layers.layer import Layer
from bytemill.layers.pool import AveragePool, MaxPool
from bytemill.layers.sequence_pool import SequencePool
from bytemill.tensors import Array

_CLASSES: tuple[type[Layer], ...] = (Conv, GemmF16, SequencePool, MaxPool, AveragePool, FloatConv, EmbeddingBag)
OPERATORS = {cls.op: cls for cls in _CLASSES}


def build_layer(op: str, attributes: Mapping[str, object], tensors: Mapping[str, Array]) -> Layer:
    """Call an operator's constructor. Attributes and tensors both carry its argument names."""
    cls = OPERATORS[checks.choice("op", op, OPERATORS)]
    parameters = inspect.signature(cls).parameters
    arguments = {**attributes, **tensors}
    for name in arguments:
        if name not in parameters:
            raise InvalidArgument(f"{op} has no argument {checks.describe(name)}; it takes {', '.join(parameters)}")
        if name in attributes and name in tensors:
            raise InvalidArgument(f"{name} is both an attribute and a tensor; give it once")
    for name, parameter in parameters.items():
        if parameter.default is parameter.empty and name not in arguments:
            raise InvalidArgument(f"{op} needs the {'tensor' if name in cls.array_names else 'attribute'} {name}")
    return cls(**arguments)
