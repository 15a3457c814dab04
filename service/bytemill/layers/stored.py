"""The stored form of a layer: one ONNX node, whose op_type is the layer's `op`."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from bytemill.tensors import Array, TensorSpec

DOMAIN = "bytemill"
OPSET = 1


class StoredForm(NamedTuple):
    """All that a layer's file holds. `node_inputs` names the node's inputs in order, with "" for an absent one."""

    op: str
    node_inputs: Sequence[str]
    attributes: Mapping[str, Any]
    arrays: Mapping[str, Array]
    inputs: Sequence[TensorSpec]
    output: TensorSpec


class Storable(Protocol):
    def stored_form(self) -> StoredForm: ...
