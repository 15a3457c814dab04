"""The ONNX operators. Each is a function that writes one in primitives; every file here is read."""

import importlib
import pkgutil

from bytemill.graph.onnx.operators.onnx_node import OPERATORS, OnnxNode, operator

__all__ = ["OPERATORS", "OnnxNode", "operator"]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
