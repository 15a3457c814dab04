"""The stored form of a layer: one ONNX node, whose op_type is the layer's `op`."""

from bytemill.layers.layer import Layer

DOMAIN = "bytemill"
OPSET = 1


def node_inputs(cls: type[Layer]) -> tuple[str, ...]:
    """What each input of the node is, in order: the call's arguments, then the constructor's arrays.

    An absent one is named "", or left off the end. All other arguments are attributes.
    """
    return cls.call_names + cls.array_names
