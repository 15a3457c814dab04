"""An ONNX file as Python values: its nodes in running order, its tensors as arrays."""

from collections.abc import Callable, Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]
from onnx import AttributeProto, NodeProto, TensorProto

from bytemill.errors import UnsupportedModel
from bytemill.tensors import Array

MAX_NODES = 20_000
MAX_NODE_ENTRIES = 10_000  # the inputs, outputs and attributes of one node
MAX_ENTRIES = 400_000  # those of all nodes, and the initializers
MAX_PORTS = 10_000  # the model's own inputs and outputs
OLDEST_OPSET, NEWEST_OPSET = 7, max(29, onnx.defs.onnx_opset_version())


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def op_type_of(node: NodeProto) -> str:
    return (f"{node.domain}.{node.op_type}" if domain_of(node.domain) else f"{node.op_type}")[:200]


def name_of(node: NodeProto) -> str:
    return str(node.name or next(iter(node.output), ""))[:200]


def title_of(node: NodeProto) -> str:
    """How messages refer to a node."""
    return f"{op_type_of(node)} {name_of(node)!r}"


class Reader:
    """A parsed model. `read_file` gives the model's bytes for None, and a weight file's for its location."""

    def __init__(self, read_file: Callable[[str | None], bytes]) -> None:
        content = read_file(None)
        try:
            model = onnx.load_model_from_string(content)
        except DecodeError:
            raise UnsupportedModel("the file is not an ONNX model, or is truncated or damaged") from None
        self.graph = model.graph
        self.opsets = {domain_of(entry.domain): entry.version for entry in model.opset_import}
        self.metadata = _own_metadata(model)
        self.stored_bytes = len(content)
        self._read_file = read_file
        self._weight_files: dict[str, bytes] = {}
        self._check()
        for tensor in self._tensors():
            location = _external_fields(tensor).get("location")
            if location is not None and location not in self._weight_files:
                self._weight_files[location] = read_file(location)
                self.stored_bytes += len(self._weight_files[location])

    def _check(self) -> None:
        if not self.graph.output or not self.opsets:
            raise UnsupportedModel("the file is not an ONNX model, or is truncated: it names no outputs or no opset")
        self._check_size()
        if not OLDEST_OPSET <= self.opsets.get("", NEWEST_OPSET) <= NEWEST_OPSET:
            raise UnsupportedModel(f"the opset is {self.opsets['']}; it must be {OLDEST_OPSET} to {NEWEST_OPSET}")

    def _check_size(self) -> None:
        """Counting is quick, so it comes before anything is read."""
        graph = self.graph
        _check_count("the model", len(graph.node), "nodes", MAX_NODES)
        entries = len(graph.initializer)
        for node in graph.node:
            count = len(node.input) + len(node.output) + len(node.attribute)
            _check_count(title_of(node), count, "inputs, outputs and attributes", MAX_NODE_ENTRIES)
            entries += count
        _check_count("the model", entries, "initializers and node inputs, outputs and attributes", MAX_ENTRIES)
        weights = {tensor.name for tensor in graph.initializer}.intersection(x.name for x in graph.input[:MAX_ENTRIES])
        _check_count("the model", len(graph.input) - len(weights) + len(graph.output), "inputs and outputs", MAX_PORTS)

    def _tensors(self) -> Iterator[TensorProto]:
        yield from self.graph.initializer
        yield from (attribute.t for node in self.graph.node for attribute in node.attribute if attribute.HasField("t"))

    def nodes(self) -> list[NodeProto]:
        """The nodes that the outputs need, each after those it reads from."""
        nodes = list(self.graph.node)
        given = {entry.name for entry in self.graph.input} | {entry.name for entry in self.graph.initializer}
        makers: dict[str, int] = {}
        for index, node in enumerate(nodes):
            for name in filter(None, node.output):
                if name in makers or name in given:
                    raise UnsupportedModel(f"the tensor {name!r} is defined twice")
                makers[name] = index
        sources: dict[int, list[int]] = {}
        pending = [entry.name for entry in self.graph.output]
        while pending:
            name = pending.pop()
            if name not in makers and name not in given:
                raise UnsupportedModel(f"the tensor {name!r} is used, but nothing defines it")
            if name in makers and makers[name] not in sources:
                names = list(filter(None, nodes[makers[name]].input))
                sources[makers[name]] = [makers[source] for source in names if source in makers]
                pending += names
        try:
            order = list(TopologicalSorter(sources).static_order())
        except CycleError as error:
            raise UnsupportedModel(f"the graph has a cycle through {title_of(nodes[error.args[1][0]])}") from None
        already_in_order = all(source < index for index in sources for source in sources[index])
        return [nodes[index] for index in (sorted(order) if already_in_order else order)]

    def array(self, tensor: TensorProto) -> Array:
        try:
            if any(size < 0 for size in tensor.dims):
                raise ValueError("a size is negative")
            return onnx.numpy_helper.to_array(self._inlined(tensor))
        except (ValueError, TypeError, KeyError, OverflowError) as error:
            raise UnsupportedModel(
                f"the data of tensor {tensor.name!r} does not match its type and shape {list(tensor.dims)}: {error}"
            ) from None

    def _inlined(self, tensor: TensorProto) -> TensorProto:
        """onnx would open whatever path an external tensor names, so it is never given one."""
        if not _external_fields(tensor):
            return tensor
        content = external_bytes(tensor, self._weight_files.__getitem__)
        return TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=content)

    def attributes(self, node: NodeProto) -> dict[str, Any]:
        return {attribute.name: self._attribute(attribute) for attribute in node.attribute}

    def _attribute(self, attribute: AttributeProto) -> Any:
        if attribute.type == AttributeProto.TENSOR:
            return self.array(attribute.t)
        if attribute.type == AttributeProto.STRING:
            return attribute.s.decode(errors="replace")
        if attribute.type == AttributeProto.STRINGS:
            return [text.decode(errors="replace") for text in attribute.strings]
        return onnx.helper.get_attribute_value(attribute)


def _own_metadata(model: onnx.ModelProto) -> dict[str, Array]:
    """The `bytemill.*` entries, as bytes. Protobuf gives a string that is not valid UTF-8 as `bytes`."""
    return {
        entry.key: np.frombuffer(entry.value.encode() if isinstance(entry.value, str) else entry.value, np.uint8)
        for entry in model.metadata_props
        if isinstance(entry.key, str) and entry.key.startswith("bytemill.")
    }


def _check_count(owner: str, count: int, things: str, limit: int) -> None:
    if count > limit:
        raise UnsupportedModel(f"{owner} has {count:,} {things}; the limit is {limit:,}")


def external_bytes(tensor: TensorProto, read_file: Callable[[str], bytes]) -> bytes:
    """An external tensor's part of its weight file."""
    fields = _external_fields(tensor)
    content = read_file(fields["location"])
    start = int(fields.get("offset", 0))
    stop = start + int(fields["length"]) if "length" in fields else len(content)
    if not 0 <= start <= stop <= len(content):
        raise ValueError(f"{fields['location']!r} is truncated, with {len(content)} bytes where {stop} are needed")
    return content[start:stop]


def _external_fields(tensor: TensorProto) -> dict[str, str]:
    if tensor.data_location != TensorProto.EXTERNAL:
        return {}
    return {"location": "", **{entry.key: str(entry.value) for entry in tensor.external_data}}
