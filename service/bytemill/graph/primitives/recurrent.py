"""The steps of an RNN, a GRU or an LSTM, once the inputs of all steps have been multiplied by their weights."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from bytemill.binding.names import NULL, code
from bytemill.binding.packed import PackedWeights, ProductShape, Weights
from bytemill.binding.products import pack_product
from bytemill.binding.window import Window
from bytemill.errors import InvalidArgument
from bytemill.graph.ir.lowering import Listing, Planned, kernel_name, planned
from bytemill.graph.ir.nodes import FLOAT32, Node, Op, Type
from bytemill.graph.sizes.dims import may_equal, product, show

Cell = Literal["rnn", "gru", "gru_reset_after", "lstm"]
GateFunction = tuple[str, float, float]  # a `bm_gate_function` in lower case, its alpha and its beta

COLUMN_UNIT = code("widest_tile")


class Recurrent(Op):
    """(projected, extra, hidden, cell[, lengths][, weights]) -> each step's hidden state, then the last two states.

    bytemill.h has the layouts. The batch comes first in all of them, so that requests can be merged. A first state
    that is `shared` has one row, which stands for all. The weights are an input only if they are not constant.
    """

    cell: Cell
    is_reversed: tuple[bool, ...]  # for each direction, as are the activations
    activations: tuple[tuple[GateFunction, ...], ...]
    clip: float
    shared: tuple[bool, bool]
    has_peepholes: bool
    couples_input_and_forget: bool
    has_lengths: bool
    weights: Weights | PackedWeights | None
    precision: Literal["float32", "int16"] = "float32"  # of constant weights

    def infer(self, inputs: Sequence[Node]) -> Type:
        projected, _, hidden, cell, *lengths = inputs[: 4 + self.has_lengths]
        (rows, steps, _), (_, directions, units) = projected.shape, hidden.shape
        per_row = [state for state, is_shared in zip((hidden, cell), self.shared, strict=True) if not is_shared]
        for x in per_row + lengths:
            if not may_equal(x.shape[0], rows):
                role = "sequence_lens" if x in lengths else "an initial state"
                raise InvalidArgument(f"{role} has a batch of {show(x.shape[:1])}, and the input of {show([rows])}")
        return FLOAT32, (rows, steps + 2, directions, units)

    def mixes_rows(self, node: Node, index: int) -> bool:
        return index in (1, 4 + self.has_lengths)

    def packed(self, node: Node) -> Op:
        if not isinstance(self.weights, Weights):
            return self
        shape = ProductShape.of(self.weights.shape, Window())
        return replace(self, weights=pack_product(self.weights, None, shape, self.precision))

    def lower(self, node: Node) -> Planned:
        rows, states, directions, units = node.shape
        sizes = {"rows": rows, "steps": states - 2, "directions": directions, "hidden": units}
        packed = self.weights.pointer if isinstance(self.weights, PackedWeights) else NULL
        return planned("recurrent", node, self.attributes("weights", "precision") | sizes | {"packed": packed})

    def describe(self, node: Node) -> Listing:
        units = node.inputs[2].shape[2]
        operations = 2 * units * product(node.inputs[0].shape)
        action = f"{self.cell.partition('_')[0]} of {units}{', both ways' if len(self.is_reversed) > 1 else ''}"
        in_float = self.precision == "float32"
        kernel = kernel_name("recurrent" if in_float else "recurrent_i16")
        return Listing(action, kernel, in_float, operations if isinstance(operations, int) else 0)
