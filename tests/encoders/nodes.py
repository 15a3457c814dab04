"""One com.microsoft node as a model."""

import numpy as np
from onnx import helper

from tests.vision.checks import node_model


def microsoft(op_type, *inputs, **attributes):
    """The model and its feeds, as `node_model` gives them."""
    model, feeds = node_model(op_type, *inputs, **attributes)
    if op_type != "SimplifiedLayerNormalization":
        model.graph.node[0].domain = "com.microsoft"
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model, feeds


def integers(dtype, *shape, seed=0, bits=8):
    """Over the whole range of so many bits."""
    low = -(2 ** (bits - 1)) if np.dtype(dtype).kind == "i" else 0
    return np.random.default_rng([seed, *shape]).integers(low, low + 2**bits, shape).astype(dtype)


def int32(*values):
    return np.array(values, np.int32)
