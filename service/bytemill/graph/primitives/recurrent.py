"""The steps of an RNN, a GRU or an LSTM, once the inputs of all steps have been multiplied by their weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from bytemill.binding import machine
from bytemill.binding.names import code, planner
from bytemill.binding.plan import Plan
from bytemill.errors import InvalidArgument
from bytemill.graph.ir.lowering import Description, Task, kernel_name
from bytemill.graph.ir.nodes import FLOAT32, Node, Type
from bytemill.graph.primitives.parts import Bundle
from bytemill.graph.sizes.dims import known, may_equal, product, show

Cell = Literal["rnn", "gru", "gru_reset_after", "lstm"]
Activation = tuple[str, float, float]  # a `bm_gate_function` in lower case, its alpha and its beta

PANEL = code("recurrent_panel")


@dataclass(frozen=True, eq=False)
class Recurrent(Bundle):
    """(projected, weights, extra, hidden, cell[, lengths]) -> (every hidden state, the last one, the last cell state).

    bytemill.h has the layouts. The batch comes first in all of them, so that requests can be merged. A first state
    that is `shared` has one row, which stands for all.
    """

    cell: Cell
    is_reversed: tuple[bool, ...]  # for each direction, as are the activations
    activations: tuple[tuple[Activation, ...], ...]
    clip: float
    shared: tuple[bool, bool]
    has_peepholes: bool
    couples_input_and_forget: bool

    def infer_parts(self, inputs: Sequence[Node]) -> Sequence[Type]:
        projected, weights, _, hidden, cell, *lengths = inputs
        (rows, steps, _), (directions, _, units, _) = projected.shape, weights.shape
        per_row = [state for state, is_shared in zip((hidden, cell), self.shared, strict=True) if not is_shared]
        for x in per_row + lengths:
            if not may_equal(x.shape[0], rows):
                role = "sequence_lens" if x in lengths else "an initial state"
                raise InvalidArgument(f"{role} has a batch of {show(x.shape[:1])}, and the input of {show([rows])}")
        return [(FLOAT32, (rows, steps, directions, units)), *[(FLOAT32, (rows, directions, units))] * 2]

    def mixes_rows(self, node: Node, index: int) -> bool:
        return index in (1, 2)

    def lower(self, node: Node) -> Task:
        rows, steps, directions, units = known(self.infer_parts(node.inputs)[0][1])
        _, hidden_at, cell_at, nbytes = known(self.offsets(node.inputs))
        options = {
            "cell": code(f"cell_{self.cell}"),
            "directions": directions,
            "rows": rows,
            "steps": steps,
            "hidden": units,
            "hidden_at": hidden_at,
            "cell_at": cell_at,
            "activations": [
                [(code(f"gate_{name}"), alpha, beta) for name, alpha, beta in direction]
                for direction in self.activations
            ],
            "clip": self.clip,
            "is_reversed": self.is_reversed,
            "shares_hidden": self.shared[0],
            "shares_cell": self.shared[1],
            "has_lengths": len(node.inputs) > 5,
            "has_peepholes": self.has_peepholes,
            "couples_input_and_forget": self.couples_input_and_forget,
        }
        isa = machine.native_isa()
        plan = Plan(planner("recurrent"), isa, options, output_shape=(nbytes,), output_dtype=node.dtype)
        return Task(plan, node.inputs)

    def describe(self, node: Node) -> Description:
        units = node.inputs[1].shape[2]
        operations = 2 * units * product(node.inputs[0].shape)
        action = f"{self.cell.partition('_')[0]} of {units}{', both ways' if len(self.is_reversed) > 1 else ''}"
        return Description(action, kernel_name("recurrent"), True, operations if isinstance(operations, int) else 0)
