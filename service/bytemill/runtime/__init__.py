"""Whole models: a graph lowered to layers, planned for each input shape, and run in one native call."""

from bytemill.runtime.cache import PackedCache
from bytemill.runtime.loading import load
from bytemill.runtime.model import Model
from bytemill.runtime.schedule import Cost

__all__ = ["Cost", "Model", "PackedCache", "load"]
