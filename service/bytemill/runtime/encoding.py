"""A compiled model as JSON and arrays, for the packed cache. Decoding builds only the graph's records."""

import base64
import dataclasses
import json
import math
from functools import cache, partial
from typing import Any

import numpy as np

from bytemill.binding.stored_program import StoredProgram
from bytemill.binding.window import Window as BareWindow
from bytemill.graph.ir.nodes import Constant, Graph, HalfTable, Input, Measured, Node, check_dtype
from bytemill.graph.primitives import all_classes
from bytemill.graph.sizes.dims import Dim, Term, in_order
from bytemill.runtime.cache import Contents, aligned
from bytemill.runtime.compiled import Compiled, Outline
from bytemill.runtime.likely_programs import likely_programs
from bytemill.tensors import Array


def _kind(cls: type) -> str:
    return f"{cls.__module__.rpartition('.')[2]}.{cls.__name__}"


# What is stored as its dataclass fields.
_RECORDS = {
    _kind(cls): cls
    for cls in (*all_classes(), BareWindow, Input, Constant, HalfTable, Measured, Dim, Outline, StoredProgram)
    if dataclasses.is_dataclass(cls)
}


def encode(value: object) -> Contents:
    encoder = _Encoder()
    return Contents(_dumps(encoder.encode(value)).encode(), encoder.arrays)


def _dumps(document: object) -> str:
    return json.dumps(document, separators=(",", ":"))


class _Encoder:
    """Anything but a number, a string, None or a list becomes an object of one entry: its kind, and its parts."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self.offset = 0
        self._offsets: dict[tuple[int, int], int] = {}
        self._terms: dict[Term, int] = {}

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if value is None or isinstance(value, int | float | str):
            return value
        if isinstance(value, list):
            return list(map(self.encode, value))
        if isinstance(value, Compiled):
            graph = value.graph()
            outer, self._terms = self._terms, {}  # the graph is a document of its own
            document, self._terms = _dumps(self.encode(graph)), outer
            parts = [document, value.batching, value.metadata, value.outline, likely_programs(graph)]
            return {"compiled": self.encode([*parts, value.image_tower])}
        if isinstance(value, Graph):
            return {"graph": self._graph(value)}
        if isinstance(value, Term):
            return {"term": self._numbered(value)}
        if isinstance(value, bytes):
            return {"bytes": [base64.b64encode(value).decode()]}
        if isinstance(value, tuple):
            return {"tuple": self.encode(list(value))}
        if isinstance(value, dict):
            return {"dict": self.encode([list(value), list(value.values())])}
        if isinstance(value, np.dtype):
            return {"dtype": [value.str]}
        if isinstance(value, np.ndarray):
            return {"array": self.encode([self._place(np.ascontiguousarray(value)), value.dtype, list(value.shape)])}
        if _RECORDS.get(kind := _kind(type(value))) is not type(value):
            raise TypeError(f"the packed cache cannot hold a {type(value).__name__}")
        return {kind: self.encode([getattr(value, name) for name in _field_names(kind)])}

    def _numbered(self, term: Term) -> list[Any]:
        """The definitions of those of its parts that are new to the document, and then its number."""
        definitions = []
        for part in in_order([Dim((term,))], self._terms):
            definitions.append({"new term": self.encode([part.name, part.arguments])})
            self._terms[part] = len(self._terms)
        return [*definitions, self._terms[term]]

    def _place(self, array: Array) -> int:
        """The offset of an array. The graph and its programs share their weights."""
        key = array.ctypes.data, array.nbytes
        if key not in self._offsets:
            self._offsets[key], self.offset = self.offset, self.offset + aligned(array.nbytes)
            self.arrays.append(array)
        return self._offsets[key]

    def _graph(self, graph: Graph) -> list[Any]:
        numbers = {node: number for number, node in enumerate(graph.nodes())}
        nodes = [[node.op, [numbers[x] for x in node.inputs], node.name] for node in numbers]
        outputs = {name: numbers[node] for name, node in graph.outputs.items()}
        return [self.encode(nodes), len(graph.inputs), self.encode(outputs)]


def decode(document: bytes | str, arrays: Array) -> Any:
    """The arrays of the result are views of `arrays`."""
    return json.loads(document, object_hook=partial(_decoded, arrays, []))


def _decoded(arrays: Array, terms: list[Term], entry: dict[str, list[Any]]) -> Any:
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
        case "compiled":
            return Compiled(partial(decode, parts[0], arrays), *parts[1:])
        case "graph":
            return _graph(*parts)
        case "new term":
            return terms.append(Term(*parts))
        case "term":
            return terms[parts[-1]]
        case "bytes":
            return base64.b64decode(*parts)
    return _RECORDS[kind](**dict(zip(_field_names(kind), parts, strict=True)))


@cache
def _field_names(kind: str) -> list[str]:
    return [field.name for field in dataclasses.fields(_RECORDS[kind])]


def _graph(listed: list[Any], input_count: int, outputs: dict[str, int]) -> Graph:
    nodes: list[Node] = []
    for op, inputs, name in listed:
        nodes.append(Node(op, [nodes[number] for number in inputs], name))
    return Graph(tuple(nodes[:input_count]), {name: nodes[number] for name, number in outputs.items()})
