"""One ONNX node as a model, and the checks that every vision operator gets."""

import numpy as np
import onnx
from onnx import helper
from onnx.reference import ReferenceEvaluator

from tests.graph.onnx_files import assert_same_bits, load, run_everywhere, run_onnxruntime


class Live:
    """An input that each request brings. Its axes are free if `free`. Any other array is a constant."""

    def __init__(self, values, free=False):
        self.values, self.free = np.asarray(values), free


def node_model(op_type, *inputs, opset=22, outputs=1, **attributes):
    """The model and its feeds. An input of None is left out."""
    names = ["" if value is None else f"x{index}" for index, value in enumerate(inputs)]
    declared, weights, feeds = [], [], {}
    for name, value in zip(names, inputs, strict=True):
        if isinstance(value, Live):
            feeds[name] = x = value.values
            shape = [f"{name}_{axis}" for axis in range(x.ndim)] if value.free else x.shape
            declared.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), shape))
        elif value is not None:
            weights.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    results = [f"y{index}" for index in range(outputs)]
    node = helper.make_node(op_type, names, results, **attributes)
    graph = helper.make_graph([node], "test", declared, [onnx.ValueInfoProto(name=name) for name in results], weights)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)]), feeds


def by_onnxruntime(model, feeds):
    return list(run_onnxruntime(model, feeds).values())


def by_reference(model, feeds):
    """ONNX's own evaluator, which is slow but has every form."""
    return ReferenceEvaluator(model).run(None, feeds)


def check(model, feeds, expected=by_onnxruntime, tolerance=1e-5, everywhere=True):
    """Against `expected`, which is the outputs or a way to get them, and bit for bit on each instruction set."""
    outputs = run_everywhere(model, feeds) if everywhere else load(model).run(feeds)
    expected = expected(model, feeds) if callable(expected) else expected
    for result, wanted in zip(outputs.values(), expected, strict=True):
        scale = float(np.abs(wanted).max(initial=0)) if wanted.dtype.kind == "f" else 1
        np.testing.assert_allclose(result, wanted, rtol=0, atol=tolerance * scale, strict=True)
    return outputs


def assert_rows_are_alone(model, feeds):
    """The server may merge requests, and each row then has the bits that it has alone."""
    loaded = load(model)
    assert loaded.batching == "rows"
    together = loaded.run(feeds)
    alone = loaded.run({name: x[-1:] for name, x in feeds.items()})
    assert_same_bits(alone, {name: y[-1:] for name, y in together.items()})


def floats(*values):
    return np.array(values, np.float32)
