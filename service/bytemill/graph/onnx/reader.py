"""An ONNX file as Python values: a graph without functions, and its tensors as arrays."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, NodeProto, TensorProto

from bytemill.errors import UnsupportedModel
from bytemill.graph.onnx.bag_loops import replace_bag_loops
from bytemill.graph.onnx.files import Content
from bytemill.graph.onnx.framing import parse
from bytemill.graph.onnx.inlining import BytesLike, external_bytes, external_fields
from bytemill.graph.onnx.subgraphs import GraphOrFunction, domain_of, graphs_in, title_of
from bytemill.graph.onnx.upgrading import held_tensor, needs_upgrade, upgraded
from bytemill.tensors import Array

MAX_NODES = 20_000
MAX_NODE_ENTRIES = 10_000  # the inputs, outputs and attributes of one node
MAX_ENTRIES = 400_000  # those of all nodes, and the initializers
MAX_PORTS = 10_000  # the model's own inputs and outputs
OLDEST_OPSET, NEWEST_OPSET = 1, max(29, onnx.defs.onnx_opset_version())


class Reader:
    """A parsed model. `read_file` gives the model's bytes for None, and a weight file's for its location."""

    def __init__(self, read_file: Callable[[str | None], Content]) -> None:
        model, lifted, self.stored_bytes = parse(read_file(None))
        self.metadata = own_metadata(model)
        self._held: list[TensorProto] = []
        self._adopt(model)
        if needs_upgrade(model):
            model, self._held = upgraded(model, MAX_NODES)
            self._adopt(model)
        self._weight_files: dict[str, BytesLike] = {**lifted}
        for tensor in self._tensors():
            location = external_fields(held_tensor(tensor, self._held)).get("location")
            if location is not None and location not in self._weight_files:
                self._weight_files[location] = _joined(read_file(location))
                self.stored_bytes += len(self._weight_files[location])
        replace_bag_loops(self.graph, self.array)

    def _adopt(self, model: onnx.ModelProto) -> None:
        self.graph = model.graph
        self.opsets = {domain_of(entry.domain): entry.version for entry in model.opset_import}
        if not self.graph.output or not self.opsets:
            raise UnsupportedModel("the file is not an ONNX model, or is truncated: it names no outputs or no opset")
        self._check_size(model)
        if not OLDEST_OPSET <= self.opsets.get("", NEWEST_OPSET) <= NEWEST_OPSET:
            raise UnsupportedModel(f"the opset is {self.opsets['']}; it must be {OLDEST_OPSET} to {NEWEST_OPSET}")

    def _check_size(self, model: onnx.ModelProto) -> None:
        """Counting is quick, so it comes before anything is read."""
        graph, nodes, entries = model.graph, 0, 0
        _check_count("the model", len(model.functions), "functions", MAX_NODES)
        bodies: list[GraphOrFunction] = [*model.functions, graph]
        for body in bodies:
            for part in graphs_in(body):
                nodes += len(part.node)
                _check_count("the model", nodes, "nodes", MAX_NODES)
                entries += len(getattr(part, "initializer", ())) + (len(part.output) if part is not graph else 0)
                for node in part.node:
                    count = len(node.input) + len(node.output) + len(node.attribute)
                    if count > MAX_NODE_ENTRIES:
                        _check_count(title_of(node), count, "inputs, outputs and attributes", MAX_NODE_ENTRIES)
                    entries += count
                _check_count("the model", entries, "initializers and node inputs, outputs and attributes", MAX_ENTRIES)
        weights = {tensor.name for tensor in graph.initializer}.intersection(x.name for x in graph.input[:MAX_ENTRIES])
        _check_count("the model", len(graph.input) - len(weights) + len(graph.output), "inputs and outputs", MAX_PORTS)

    def _tensors(self) -> Iterator[TensorProto]:
        for graph in graphs_in(self.graph):
            yield from getattr(graph, "initializer", ())
            yield from (attribute.t for node in graph.node for attribute in node.attribute if attribute.HasField("t"))

    def array(self, tensor: TensorProto) -> Array:
        try:
            if any(size < 0 for size in tensor.dims):
                raise ValueError("a size is negative")
            stored = held_tensor(tensor, self._held)
            return self._external(stored) if external_fields(stored) else onnx.numpy_helper.to_array(stored)
        except (ValueError, TypeError, KeyError, OverflowError) as error:
            raise UnsupportedModel(
                f"the data of tensor {tensor.name!r} does not match its type and shape {list(tensor.dims)}: {error}"
            ) from None

    def _external(self, tensor: TensorProto) -> Array:
        """onnx would open whatever path an external tensor names, so it is never given one."""
        content = external_bytes(tensor, self._weight_files.__getitem__)
        if (dtype := onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)).kind in "fiu":
            return np.frombuffer(content, dtype).reshape(tensor.dims)
        inlined = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=bytes(content))
        return onnx.numpy_helper.to_array(inlined)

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


def own_metadata(model: onnx.ModelProto) -> dict[str, Array]:
    """The `bytemill.*` entries, as bytes. Protobuf gives a string that is not valid UTF-8 as `bytes`."""
    return {
        entry.key: np.frombuffer(entry.value.encode() if isinstance(entry.value, str) else entry.value, np.uint8)
        for entry in model.metadata_props
        if isinstance(entry.key, str) and entry.key.startswith("bytemill.")
    }


def _joined(content: Content) -> BytesLike:
    whole = bytearray()  # it grows in place, where `join` would hold the file twice
    for chunk in [content] if isinstance(content, bytes) else content:
        whole += chunk
    return whole


def _check_count(owner: str, count: int, things: str, limit: int) -> None:
    if count > limit:
        raise UnsupportedModel(f"{owner} has {count:,} {things}; the limit is {limit:,}")
