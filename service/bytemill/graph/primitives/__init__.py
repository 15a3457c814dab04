"""The primitives that every ONNX operator is written in.

Each is one subclass of `Op`, which holds all that the rest of the program knows about it. No list names them.
"""

import functools
import importlib
import pkgutil


@functools.cache
def all_classes() -> frozenset[type]:
    """Every class that a file of this folder defines or imports, whatever has been imported so far."""
    modules = (importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__))
    return frozenset(value for module in modules for value in vars(module).values() if isinstance(value, type))
