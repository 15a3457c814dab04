"""What every primitive must declare, and that its claim about rows is true."""

import dataclasses
import inspect
import subprocess
import sys

import numpy as np
import pytest

import bytemill
from bytemill._native import lib
from bytemill.graph.builders.folding import constant
from bytemill.graph.ir.nodes import Graph, Input, Node, Op, Source
from bytemill.graph.onnx.reader import Reader
from bytemill.graph.onnx.translate import translate
from bytemill.graph.packing import pack
from bytemill.graph.primitives import all_classes
from bytemill.graph.primitives.elementwise import Function
from bytemill.graph.primitives.functions import FUNCTIONS
from bytemill.graph.primitives.indexing import Iota
from bytemill.graph.rewrites import optimize
from bytemill.graph.sizes import functions
from bytemill.runtime.compiled import Compiled
from bytemill.runtime.network import Network
from tests.graph.onnx_files import assert_agrees, ints, load, model_of, normal
from tests.graph.row_cases import CASES, ROWS, STAGED_CASES, WEIGHTS


def model_for(graph):
    return Network(Compiled(pack(optimize(graph)), None, {}))


def graphs_of(case):
    """The case as it is translated and as it runs. `x` and `other` have as many rows as columns."""
    text = f"(float[{ROWS},{ROWS}] x, float[{ROWS},{ROWS}] other) => (float[] y) {{ {case} }}"
    content = model_of(text, **WEIGHTS).SerializeToString()
    graph = translate(Reader(lambda _: content))
    return graph, pack(optimize(graph))


def values_of(nodes, graph, seed):
    model = model_for(Graph(graph.inputs, {str(index): node for index, node in enumerate(nodes)}))
    return list(model.run({"x": normal(ROWS, ROWS, seed=seed), "other": normal(ROWS, ROWS, seed=seed + 1)}).values())


def run_alone(node, values):
    """The node's result for these values of its inputs. Its scalars stay constant."""
    inputs = {index: Node(Input(str(index), x.dtype, x.shape), name=str(index)) for index, x in enumerate(node.inputs)}
    inputs = {index: x for index, x in inputs.items() if x.rank or node.inputs[index].inputs}
    operands = [inputs.get(index, x) for index, x in enumerate(node.inputs)]
    model = model_for(Graph(tuple(inputs.values()), {"y": Node(node.op, operands)}))
    return model.run({str(index): values[index] for index in inputs})["y"]


@pytest.mark.parametrize("case", CASES)
def test_a_primitive_that_claims_to_keep_rows_apart_does(case):
    """Shuffling the rows of such inputs must only shuffle the result's, and changing one row must change no other."""
    order = np.array([1, 2, 0, *range(3, ROWS)])
    for graph in graphs_of(case):
        for node in graph.nodes():
            if isinstance(node.op, Source):
                continue
            by_row = [
                i for i, x in enumerate(node.inputs) if x.shape[:1] == (ROWS,) and not node.op.mixes_rows(node, i)
            ]
            if not by_row:
                continue
            values, others = (values_of(node.inputs, graph, seed) for seed in (0, 2))
            shuffled = [x[order] if i in by_row else x for i, x in enumerate(values)]
            changed = [np.concatenate([others[i][:1], x[1:]]) if i in by_row else x for i, x in enumerate(values)]
            plain, moved, touched = (run_alone(node, each) for each in (values, shuffled, changed))
            assert plain.shape[:1] == (ROWS,), node.op
            np.testing.assert_array_equal(moved, plain[order], err_msg=str(node.op))
            np.testing.assert_array_equal(touched[1:], plain[1:], err_msg=str(node.op))


def test_every_primitive_has_a_case():
    primitives = {cls for cls in all_classes() if issubclass(cls, Op) and not inspect.isabstract(cls)}
    met = {type(node.op) for case in CASES + STAGED_CASES for graph in graphs_of(case) for node in graph.nodes()}
    missing = [cls.__name__ for cls in primitives - met - {Iota} if not issubclass(cls, Source)]
    assert missing == [], "add a line for each to tests/graph/row_cases.py"


def test_a_false_claim_is_caught(monkeypatch):
    monkeypatch.setattr("bytemill.graph.primitives.on_matrices.MatMul.mixes_rows", lambda *_: False)
    with pytest.raises(AssertionError):
        test_a_primitive_that_claims_to_keep_rows_apart_does("y = MatMul(x, other)")


def test_a_product_over_the_rows_of_an_input_is_not_cut_into_rows():
    text = "(float[N,M] a, float[N,1024] x) => (float[] y) { p = MatMul(a, x)  y = MatMul(p, w) }"
    feeds = {"a": normal(1024, 1024), "x": normal(1024, 1024, seed=1)}
    assert assert_agrees(model_of(text, w=normal(1024, 2)), feeds, tolerance=1e-4).batching is None


@pytest.mark.parametrize(
    ("body", "batching"),
    [
        ("wide = Concat<axis=0>(n, four)  k = Expand(w, wide)  y = Add(x, k)", "rows"),
        # Each of these has as many rows as the input, but not the same ones in a batch as alone.
        ("more = Sub(n, one)  pads = Concat<axis=0>(zero, zero, more, zero)  k = Pad(w, pads)  y = Add(x, k)", None),
        ("rest = Sub(four, n)  pads = Concat<axis=0>(zero, n, zero, rest)  y = Pad(x, pads)", None),
        ("to = Concat<axis=0>(n, two)  k = Reshape(w, to)  y = Concat<axis=1>(x, k)", None),
        ("column = Gather<axis=1>(x, first)  to = Concat<axis=0>(n, two)  y = Expand(column, to)", None),
    ],
)
def test_tensors_shaped_after_the_batch_size(body, batching):
    numbers = {"zero": ints(0), "one": ints(1), "two": ints(2), "four": ints(4), "first": np.int64(0)}
    model = model_of(f"(float[N,4] x) => (float[] y) {{ n = Shape<end=1>(x)  {body} }}", w=normal(1, 4), **numbers)
    assert assert_agrees(model, {"x": normal(2, 4)}).batching == batching


@pytest.mark.parametrize("method", ["infer", "mixes_rows", "lower"])
def test_nothing_that_a_primitive_must_say_has_a_default(method):
    assert method in Op.__abstractmethods__


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_table_of_functions_names_what_exists(name):
    row = FUNCTIONS[name]
    assert all(hasattr(lib, f"BM_MAP_{code.upper()}") for code in (row.float_code, row.int_code) if code)
    assert not row.on_sizes or row.on_sizes in functions.FUNCTIONS
    with pytest.raises(bytemill.InvalidArgument, match=f"it takes {row.arity}"):
        Node(Function(name), [constant(1.0)] * (row.arity + 1))


def test_a_graph_cannot_be_changed():
    graph = load(model_of("(float[N,3] x) => (float[] y) { y = Add(x, w) }", w=normal(3))).graph
    y = graph.outputs["y"]
    with pytest.raises(dataclasses.FrozenInstanceError):
        y.name = "other"
    with pytest.raises(TypeError):
        graph.outputs["y"] = y
    with pytest.raises(ValueError, match="read-only"):
        y.inputs[1].op.values[...] = 0


def test_the_cache_knows_every_primitive_whatever_was_imported():
    code = "from bytemill.runtime.encoding import _RECORDS; print(*(cls.__name__ for cls in _RECORDS.values()))"
    known = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert {cls.__name__ for cls in all_classes() if issubclass(cls, Op)} <= set(known)
