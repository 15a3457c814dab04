"""The int8 product of encoders, which needs no calibration: as rewrites see it, and once packed."""

from collections.abc import Sequence
from dataclasses import dataclass

from bytemill.binding import dynamic_dense as native
from bytemill.binding.packed import PackedWeights
from bytemill.graph.ir.lowering import Description, Task, laid_out_like
from bytemill.graph.ir.nodes import FLOAT32, Intermediate, Node, Op, Type
from bytemill.graph.primitives.windows import Window
from bytemill.graph.sizes.dims import known, product
from bytemill.tensors import Array


@dataclass(frozen=True, eq=False)
class DynamicDense(Intermediate):
    """(x[, residual]) -> activation(quantized(rotated(x)) @ (weights * scales).T + bias) + residual.

    Each row of x gets a scale and a zero point of its own, so no row affects another. docs/stored-format.md has the
    exact formula. With `as_one_tensor` all rows share them, as in ONNX's DynamicQuantizeLinear, and only then may the
    weights have `zero_points`.
    """

    weights: Array
    scales: Array
    bias: Array | None
    rotation: int
    activation: str | None = None
    as_one_tensor: bool = False
    zero_points: Array | None = None
    folds: int = 0  # as in `Conv`

    def infer(self, inputs: Sequence[Node]) -> Type:
        outputs, depth = self.weights.shape
        return FLOAT32, Window().convolved_shape(inputs[0].shape, inputs[1:], depth, outputs)

    def mixes_rows(self, node: Node, index: int) -> bool:
        # The only axis of a vector is the one that is summed over.
        return self.as_one_tensor or (index == 0 and node.rank == 1)

    def packed(self, node: Node) -> Op:
        has_residual = len(node.inputs) > 1
        weights = native.pack_dynamic_dense(
            self.weights,
            self.scales,
            self.zero_points,
            self.bias,
            self.rotation,
            self.activation,
            has_residual,
            self.as_one_tensor,
        )
        return PackedDynamicDense(weights, self.activation, self.as_one_tensor)


@dataclass(frozen=True, eq=False)
class PackedDynamicDense(Op):
    weights: PackedWeights
    activation: str | None
    as_one_tensor: bool

    def infer(self, inputs: Sequence[Node]) -> Type:
        return FLOAT32, Window().convolved_shape(inputs[0].shape, inputs[1:], self.weights.depth, self.weights.outputs)

    def mixes_rows(self, node: Node, index: int) -> bool:
        return self.as_one_tensor or (index == 0 and node.rank == 1)

    @property
    def weight_bytes(self) -> int:
        return self.weights.block.nbytes

    def lower(self, node: Node) -> Task:
        plan = native.plan_dynamic_dense(self.weights, known(node.shape))
        return Task(plan, node.inputs, laid_out_like(node, node.inputs[1:]))

    def describe(self, node: Node) -> Description:
        words = [f"dynamic matmul from {self.weights.depth}", self.activation, "residual" if node.inputs[1:] else None]
        results = product(node.shape)
        operations = 2 * self.weights.depth * results if isinstance(results, int) else 0
        return Description(" + ".join(filter(None, words)), self.weights.kernel_name, False, operations)
