"""The steps that elementwise primitives become: a fused map, or plain arithmetic on types too wide for one."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from bytemill.binding.elementwise import plan_wide_arithmetic
from bytemill.graph.dims import broadcast_shapes, known
from bytemill.graph.lowering import Description, Task, kernel_name, laid_out_like
from bytemill.graph.nodes import BYTE_TYPES, DType, Node, Op, Type
from bytemill.graph.primitives.elementwise import Elementwise, Function, Quantize
from bytemill.graph.primitives.formula_writer import FormulaWriter


@dataclass(frozen=True, eq=False)
class Stage:
    """One op of a `Fused`. `operands` number the fused node's inputs, then the earlier stages."""

    op: Elementwise
    operands: tuple[int, ...]
    dtype: DType


@dataclass(frozen=True, eq=False)
class Fused(Op):
    """One or more elementwise ops in one pass over memory."""

    stages: tuple[Stage, ...]

    def infer(self, inputs: Sequence[Node]) -> Type:
        return self.stages[-1].dtype, broadcast_shapes(*(node.shape for node in inputs))

    def mixes_rows(self, node: Node, index: int) -> bool:
        return False

    def lower(self, node: Node) -> Task:
        writer, last = FormulaWriter(node.inputs), self.stages[-1]
        store_saturates = isinstance(last.op, Quantize) and last.dtype in BYTE_TYPES
        for stage in self.stages:
            result = stage.op.write(writer, stage.operands)
            if isinstance(stage.op, Quantize) and not (store_saturates and stage is last):
                result = writer.saturate(result, stage.dtype)
            writer.add_stage(result, stage.dtype)
        shapes = [known(x.shape) for x in writer.read]
        plan = writer.formula.plan(writer.results[-1], node.dtype, shapes, known(node.shape), store_saturates)
        return Task(plan, writer.read, laid_out_like(node, writer.read))

    def describe(self, node: Node) -> Description:
        ops = [stage.op for stage in self.stages]
        names = [op.name if isinstance(op, Function) else type(op).__name__.lower() for op in ops]
        tensors = [x for x in node.inputs if x.rank or x.inputs]
        is_table = len(tensors) == 1 and tensors[0].dtype.itemsize == node.dtype.itemsize == 1
        computes = any(isinstance(op, Function) for op in ops)
        return Description(
            f"map ({', '.join(name for name, _ in groupby(names))})",
            kernel_name("table" if is_table else "map"),
            in_float=computes and any(x.dtype.kind == "f" for x in (node, *tensors)),
        )


@dataclass(frozen=True, eq=False)
class WideArithmetic(Op):
    """A `Function` of two tensors of one shape, and of one of the `WIDE_TYPES`. `code` is its `wide_code`."""

    code: str

    def infer(self, inputs: Sequence[Node]) -> Type:
        return inputs[0].dtype, inputs[0].shape

    def mixes_rows(self, node: Node, index: int) -> bool:
        return False

    def lower(self, node: Node) -> Task:
        return Task(plan_wide_arithmetic(self.code, node.dtype, known(node.shape)), node.inputs, node.inputs)

    def describe(self, node: Node) -> Description:
        return Description(self.code, "wide_arithmetic")
