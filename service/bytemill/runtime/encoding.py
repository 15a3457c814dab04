"""A compiled model as JSON and arrays, for the packed cache. Decoding builds only layers and the graph's records."""

import dataclasses
import json
import math
from functools import partial
from typing import Any

import numpy as np

from bytemill.graph.dims import Dim, Term
from bytemill.graph.nodes import Constant, Graph, Input, Measured, Node, check_dtype
from bytemill.graph.primitives import all_classes
from bytemill.layers.operators import OPERATORS
from bytemill.runtime.cache import Contents, aligned
from bytemill.runtime.model import Compiled
from bytemill.tensors import Array


def _kind(cls: type) -> str:
    return f"{cls.__module__.rpartition('.')[2]}.{cls.__name__}"


# What is stored as its dataclass fields.
_RECORDS = {
    _kind(cls): cls for cls in (*all_classes(), Input, Constant, Measured, Dim, Term) if dataclasses.is_dataclass(cls)
}


def encode(value: object) -> Contents:
    encoder = _Encoder()
    return Contents(json.dumps(encoder.encode(value), separators=(",", ":")).encode(), encoder.arrays)


class _Encoder:
    """Anything but a number, a string, None or a list becomes an object of one entry: its kind, and its parts."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self.offset = 0

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if value is None or isinstance(value, int | float | str):
            return value
        if isinstance(value, list):
            return list(map(self.encode, value))
        if isinstance(value, Compiled):
            return {"compiled": [*self.graph(value.graph), value.batching, self.encode(value.metadata)]}
        if isinstance(value, tuple):
            return {"tuple": self.encode(list(value))}
        if isinstance(value, dict):
            return {"dict": self.encode([list(value), list(value.values())])}
        if isinstance(value, np.dtype):
            return {"dtype": [value.str]}
        if isinstance(value, np.ndarray):
            offset, self.offset = self.offset, self.offset + aligned(value.nbytes)
            self.arrays.append(np.ascontiguousarray(value))
            return {"array": self.encode([offset, value.dtype, list(value.shape)])}
        if type(value) in OPERATORS.values():
            return {"layer": self.encode([value.op, dict(value.arguments), value.packed])}
        if _RECORDS.get(_kind(type(value))) is not type(value):
            raise TypeError(f"the packed cache cannot hold a {type(value).__name__}")
        return {_kind(type(value)): self.encode([getattr(value, field.name) for field in dataclasses.fields(value)])}

    def graph(self, graph: Graph) -> list[Any]:
        numbers = {node: number for number, node in enumerate(graph.nodes())}
        nodes = [[node.op, [numbers[x] for x in node.inputs], node.name] for node in numbers]
        outputs = {name: numbers[node] for name, node in graph.outputs.items()}
        return [self.encode(nodes), len(graph.inputs), self.encode(outputs)]


def decode(document: bytes, arrays: Array) -> Any:
    """The arrays of the result are views of `arrays`."""
    return json.loads(document, object_hook=partial(_decoded, arrays))


def _decoded(arrays: Array, entry: dict[str, list[Any]]) -> Any:
    kind, parts = entry.popitem()
    match kind:
        case "tuple":
            return tuple(parts)
        case "dict":
            return dict(zip(*parts, strict=True))
        case "dtype":
            check_dtype(dtype := np.dtype(*parts))
            return dtype
        case "array":
            offset, dtype, shape = parts
            return np.frombuffer(arrays, dtype, math.prod(shape), offset).reshape(shape)
        case "layer":
            return OPERATORS[parts[0]].from_packed(*parts[1:])
        case "compiled":
            return Compiled(_graph(*parts[:-2]), *parts[-2:])
    return _RECORDS[kind](*parts)


def _graph(listed: list[list[Any]], input_count: int, outputs: dict[str, int]) -> Graph:
    nodes: list[Node] = []
    for op, inputs, name in listed:
        nodes.append(Node(op, [nodes[number] for number in inputs], name))
    return Graph(tuple(nodes[:input_count]), {name: nodes[number] for name, number in outputs.items()})
