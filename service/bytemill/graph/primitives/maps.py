"""The step that elementwise primitives become: a fused map."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from bytemill.graph.ir.lowering import Listing, Planned, kernel_name, laid_out_like, planned
from bytemill.graph.ir.nodes import BYTE_TYPES, DType, KeepsRows, Node, Type
from bytemill.graph.primitives.elementwise import Elementwise, Function, Quantize
from bytemill.graph.primitives.formula_writer import FormulaWriter
from bytemill.graph.sizes.dims import broadcast_shapes, known


@dataclass(frozen=True, eq=False)
class Member:
    """One op of a `Fused`. `operands` number the fused node's inputs, then the earlier members."""

    op: Elementwise
    operands: tuple[int, ...]
    dtype: DType


class Fused(KeepsRows):
    """One or more elementwise ops in one pass over memory."""

    members: tuple[Member, ...]  # all for one kind of lanes

    def infer(self, inputs: Sequence[Node]) -> Type:
        return self.members[-1].dtype, broadcast_shapes(*(node.shape for node in inputs))

    def lower(self, node: Node) -> Planned:
        native_map, read = self.native_map(node)
        return planned("map", node, native_map, read, overwritable=laid_out_like(node, read))

    def native_map(self, node: Node) -> tuple[dict[str, object], list[Node]]:
        """The fields of its `bm_map`, and the inputs which that reads."""
        first, last = self.members[0], self.members[-1]
        writer = FormulaWriter(node.inputs, first.op.lanes([node.inputs[index].dtype for index in first.operands]))
        store_saturates = isinstance(last.op, Quantize) and last.dtype in BYTE_TYPES
        for member in self.members:
            result = member.op.write(writer, member.operands)
            if isinstance(member.op, Quantize) and not (store_saturates and member is last):
                result = writer.saturate(result, member.dtype)
            writer.add_member(result, member.dtype)
        shapes = [known(x.shape) for x in writer.read]
        result, shape = writer.results[-1], known(node.shape)
        return writer.formula.native_map(result, node.dtype, shapes, shape, store_saturates), writer.read

    def describe(self, node: Node) -> Listing:
        ops = [member.op for member in self.members]
        names = [op.name if isinstance(op, Function) else type(op).__name__.lower() for op in ops]
        tensors = [x for x in node.inputs if x.rank or x.inputs]
        is_table = len(tensors) == 1 and tensors[0].dtype.itemsize == node.dtype.itemsize == 1
        computes = any(isinstance(op, Function) for op in ops)
        return Listing(
            f"map ({', '.join(name for name, _ in groupby(names))})",
            kernel_name("table" if is_table else "map"),
            in_float=computes and any(x.dtype.kind == "f" for x in (node, *tensors)),
        )
