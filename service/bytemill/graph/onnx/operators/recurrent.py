"""RNN, GRU and LSTM: one matrix product for the inputs of all steps and both directions, and then a `Recurrent`.

Weights are rearranged by ordinary nodes. Those fold if the weights are constant, and run with the request if not.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bytemill.binding.packed import Weights
from bytemill.errors import InvalidArgument
from bytemill.graph.builders import build
from bytemill.graph.builders.folding import constant, is_constant, make, value_of
from bytemill.graph.ir.nodes import FLOAT32, INT32, Constant, Node, check_operand
from bytemill.graph.onnx.operators.matrices import multiply
from bytemill.graph.onnx.operators.onnx_node import MICROSOFT, OnnxNode, operator
from bytemill.graph.primitives.elementwise import Dequantize
from bytemill.graph.primitives.movement import Concat, Expand, Reshape, Slice, Transpose
from bytemill.graph.primitives.recurrent import COLUMN_UNIT, Cell, GateFunction, Recurrent
from bytemill.graph.sizes.dims import Sizes, known, show

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_DEFAULT_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_DIRECTIONS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}
# The defaults of the parameters that each function takes: alpha, and then beta.
_FUNCTIONS: dict[str, tuple[float, ...]] = {
    "sigmoid": (),
    "tanh": (),
    "relu": (),
    "affine": (1.0, 0.0),
    "leaky_relu": (0.01,),
    "thresholded_relu": (1.0,),
    "scaled_tanh": (1.0, 1.0),
    "hard_sigmoid": (0.2, 0.5),
    "elu": (1.0,),
    "softsign": (),
    "softplus": (),
}


@operator("RNN", "GRU", "LSTM")
def recurrent(node: OnnxNode) -> list[Node]:
    is_reversed = _DIRECTIONS[node.choice("direction", list(_DIRECTIONS))]
    directions, gates, batch_first = len(is_reversed), _GATES[node.op_type], bool(node.attribute("layout", 0))
    x, w, r = map(node.real, range(3))
    if {x.rank, w.rank, r.rank} != {3}:
        raise InvalidArgument(f"X is {show(x.shape)}, W {show(w.shape)} and R {show(r.shape)}; each needs three axes")
    units = node.attribute("hidden_size", 0) or known(r.shape[2:])[0]
    if units < 1:
        raise InvalidArgument(f"hidden_size is {units}; it must be positive")
    columns = gates * units
    w, r = _fitted(w, "W", (directions, columns, w.shape[2])), _fitted(r, "R", (directions, columns, units))
    cell = _cell_of(node)
    bias, extra = _bias_and_extra(node, directions, units)

    x = x if batch_first else build.transpose(x, (1, 0, 2))
    matrix = build.transpose(build.reshape(w, (directions * columns, w.shape[2])), (1, 0))
    projected = multiply(x, matrix)
    projected = build.apply("add", projected, build.reshape(bias, (directions * columns,))) if bias else projected

    states = [_first_state(node, index, directions, units, batch_first) for index in (5, 6 if cell == "lstm" else 5)]
    lengths = [_lengths(given)] if (given := node.optional(4)) else []
    clip = node.attribute("clip", math.inf)
    if not clip > 0:
        raise InvalidArgument(f"clip is {clip}; it must be positive")
    parts = [r] if cell != "gru" else [build.slice_axis(r, 1, 0, 2 * units), build.slice_axis(r, 1, 2 * units, columns)]
    weights = _padded(parts)
    op = Recurrent(
        cell,
        is_reversed,
        _activations(node, directions),
        clip,
        shared=(states[0] is None, states[1] is None),
        has_peepholes=cell == "lstm" and extra is not None,
        couples_input_and_forget=bool(node.attribute("input_forget", 0)),
        has_lengths=bool(lengths),
        weights=Weights(value_of(weights)) if is_constant(weights) else None,
    )
    zeros = constant(np.zeros((1, directions, units), FLOAT32))
    inputs = [projected, extra or zeros, *(state or zeros for state in states), *lengths]
    history, steps = make(op, *inputs, *([] if op.weights else [weights])), x.shape[1]
    y = build.reshape(build.slice_axis(history, 1, 0, -2), (x.shape[0], steps, directions, units))
    last = [build.pick(history, 1, index) for index in ((-2, -1) if cell == "lstm" else (-2,))]
    if lengths:  # as in ONNX Runtime, an empty sequence ends in zeros
        is_empty = build.reshape(build.apply("equal", lengths[0], 0), (*lengths[0].shape, 1, 1))
        last = [build.where(is_empty, 0, state) for state in last]
    if batch_first:
        return [y, *last]
    return [build.transpose(y, (1, 2, 0, 3)), *(build.transpose(state, (1, 0, 2)) for state in last)]


@operator("DynamicQuantizeLSTM", domain=MICROSOFT)
def quantized_lstm(node: OnnxNode) -> list[Node]:
    """It runs in float32, on the dequantized weights. Quantizing the state would make a row depend on its batch."""

    def dequantized(index: int, scale_index: int) -> Node:
        values, scale, zero_point = node.input(index), node.real(scale_index), node.input(scale_index + 1)
        if values.rank != 3 or scale.rank not in (1, 2) or zero_point.shape != scale.shape:
            raise InvalidArgument("its weights need three axes, and their scales and zero points one or two")
        shape = (scale.shape[0], 1, scale.shape[1] if scale.rank == 2 else 1)
        real = make(Dequantize(), values, build.reshape(scale, shape), build.reshape(zero_point, shape))
        return build.transpose(constant(value_of(real)) if is_constant(real) else real, (0, 2, 1))

    inputs = [node.input(), dequantized(1, 8), dequantized(2, 10), *node.inputs[3:8]]
    return recurrent(replace(node, op_type="LSTM", inputs=inputs))


def _cell_of(node: OnnxNode) -> Cell:
    if node.op_type == "GRU":
        return "gru_reset_after" if node.attribute("linear_before_reset", 0) else "gru"
    return "lstm" if node.op_type == "LSTM" else "rnn"


def _fitted(x: Node, role: str, shape: Sizes) -> Node:
    """`x` with this shape. Each of its free axes is checked with the request, by a join with an empty tensor."""
    check_operand(role, x, shape)
    if x.shape == shape:
        return x
    nothing = build.expand(constant(0, FLOAT32), (0, *shape))
    return build.reshape(make(Concat(0), build.with_rank(x, x.rank + 1), nothing), shape)


def _bias_and_extra(node: OnnxNode, directions: int, units: int) -> tuple[Node | None, Node | None]:
    """What is added to the inputs' product, and the kernel's `extra`: peepholes, or the bias that a GRU keeps apart."""
    columns, bias, extra = _GATES[node.op_type] * units, None, None
    if node.op_type == "LSTM" and node.optional(7):
        extra = _fitted(node.real(7), "P", (directions, 3 * units))
    if node.optional(3):
        both = _fitted(node.real(3), "B", (directions, 2 * columns))
        of_inputs, of_state = (build.slice_axis(both, 1, start, start + columns) for start in (0, columns))
        if node.op_type == "GRU":
            extra = build.slice_axis(of_state, 1, 2 * units, columns)
            of_state = build.where(constant(np.arange(columns) < 2 * units), of_state, 0)
        bias = build.apply("add", of_inputs, of_state)
    return bias, extra


def _padded(parts: list[Node]) -> Node:
    """From parts of [directions, columns, depth] to [all columns, depth], each part padded with zeros."""
    directions, _, depth = known(parts[0].shape)
    zero, padded = constant(0, FLOAT32), []
    for part in parts:
        padded += [part, build.expand(zero, (directions, -known(part.shape)[1] % COLUMN_UNIT, depth))]
    whole = make(Concat(1), *padded)
    return build.reshape(whole, (directions * whole.shape[1], depth))


def _first_state(node: OnnxNode, index: int, directions: int, units: int, batch_first: bool) -> Node | None:
    """As [batch, directions, units], or None for zeros. Exporters spell those out, which would keep requests apart."""
    if not node.optional(index):
        return None
    state = source = node.real(index)
    if state.rank != 3:
        raise InvalidArgument(f"an initial state is {show(state.shape)}; it needs three axes")
    state = state if batch_first else build.transpose(state, (1, 0, 2))
    state = _fitted(state, "an initial state, with its batch first,", (state.shape[0], directions, units))
    while isinstance(source.op, Expand | Reshape | Slice | Transpose):
        (source,) = source.inputs
    return None if isinstance(source.op, Constant) and not source.op.values.any() else state


def _lengths(given: Node) -> Node:
    if given.dtype != INT32 or given.rank != 1:
        raise InvalidArgument(f"sequence_lens is {given.dtype} {show(given.shape)}; it must be int32, with one axis")
    return given


def _activations(node: OnnxNode, directions: int) -> tuple[tuple[GateFunction, ...], ...]:
    defaults = _DEFAULT_ACTIVATIONS[node.op_type]
    names, count = node.attribute("activations", defaults * directions), len(defaults)
    if len(names) not in (count * directions, count * 2):  # the default of RNN lists two even for one direction
        raise InvalidArgument(f"it has {len(names)} activations, and needs {count * directions}")
    listed = list(_with_parameters(node, names))
    return tuple(tuple(listed[start : start + count]) for start in range(0, count * directions, count))


def _with_parameters(node: OnnxNode, names: list[str]) -> Iterator[GateFunction]:
    """The lists of alphas and betas have entries only for the functions that take one."""
    spelled = {function.replace("_", ""): function for function in _FUNCTIONS}
    given = [iter(node.attribute(f"activation_{name}", list[float]())) for name in ("alpha", "beta")]
    for name in names:
        if not (function := spelled.get(str(name).lower())):
            raise InvalidArgument(f"there is no activation {name!r:.60}")
        parameters = [float(next(each, default)) for each, default in zip(given, _FUNCTIONS[function], strict=False)]
        alpha, beta, *_ = *parameters, 0.0, 0.0
        yield function, alpha, beta
