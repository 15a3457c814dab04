"""The int8 product of encoders, which needs no calibration: as rewrites see it, and once packed."""

from collections.abc import Sequence
from dataclasses import dataclass

from bytemill.binding import dynamic_dense as native
from bytemill.errors import InvalidArgument
from bytemill.graph.dims import known, may_equal, product, show
from bytemill.graph.lowering import Description, Task, laid_out_like
from bytemill.graph.nodes import FLOAT32, Intermediate, Node, Op, Type
from bytemill.tensors import Array


def _infer(inputs: Sequence[Node], depth: int, outputs: int) -> Type:
    x, *residuals = inputs
    if not x.rank or not may_equal(x.shape[-1], depth):
        raise InvalidArgument(f"the input is {show(x.shape)}; the weights take {depth} channels")
    shape = (*x.shape[:-1], outputs)
    for residual in residuals:
        if not all(map(may_equal, residual.shape, shape)):
            raise InvalidArgument(f"the residual is {show(residual.shape)}; it must be {show(shape)}")
    return FLOAT32, shape


@dataclass(frozen=True, eq=False)
class DynamicDense(Intermediate):
    """(x[, residual]) -> activation(quantized(rotated(x)) @ (weights * scales).T + bias) + residual.

    Each row of x gets a scale and a zero point of its own, so no row affects another. docs/stored-format.md has the
    exact formula.
    """

    weights: Array
    scales: Array
    bias: Array | None
    rotation: int
    activation: str | None = None

    def infer(self, inputs: Sequence[Node]) -> Type:
        outputs, depth = self.weights.shape
        return _infer(inputs, depth, outputs)

    def mixes_rows(self, node: Node, index: int) -> bool:
        return index == 0 and node.rank == 1  # the only axis of a vector is the one that is summed over

    def packed(self, node: Node) -> Op:
        outputs, depth = self.weights.shape
        has_residual = len(node.inputs) > 1
        block = native.pack_dynamic_dense(
            self.weights, self.scales, self.bias, self.rotation, self.activation, has_residual
        )
        return PackedDynamicDense(block, depth, outputs, self.activation)


@dataclass(frozen=True, eq=False)
class PackedDynamicDense(Op):
    block: Array
    depth: int
    outputs: int
    activation: str | None

    def __post_init__(self) -> None:
        native.check_dynamic_dense(self.block, self.depth, self.outputs)

    def infer(self, inputs: Sequence[Node]) -> Type:
        return _infer(inputs, self.depth, self.outputs)

    def mixes_rows(self, node: Node, index: int) -> bool:
        return index == 0 and node.rank == 1

    @property
    def weight_bytes(self) -> int:
        return self.block.nbytes

    def lower(self, node: Node) -> Task:
        plan = native.plan_dynamic_dense(self.block, known(node.shape))
        return Task(plan, node.inputs, laid_out_like(node, node.inputs[1:]))

    def describe(self, node: Node) -> Description:
        words = [f"dynamic matmul from {self.depth}", self.activation, "residual" if node.inputs[1:] else None]
        results = product(node.shape)
        operations = 2 * self.depth * results if isinstance(results, int) else 0
        return Description(" + ".join(filter(None, words)), native.packed_kernel_name(self.block), False, operations)
