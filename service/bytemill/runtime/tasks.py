"""Gives each node of a graph, once its shapes are numbers, the native plan that computes it."""

from collections.abc import Sequence
from typing import NamedTuple

from bytemill.binding.elementwise import plan_wide_arithmetic
from bytemill.binding.movement import plan_copy, plan_gather
from bytemill.binding.plan import Plan
from bytemill.binding.reductions import plan_extent, plan_matmul, plan_softmax
from bytemill.graph.nodes import Node
from bytemill.graph.primitives.elementwise import Fused, WideArithmetic
from bytemill.graph.primitives.movement import Gather, known
from bytemill.graph.primitives.reductions import Extent, MatMul, Softmax
from bytemill.runtime.copies import pieces_of
from bytemill.runtime.formulas import plan_fused
from bytemill.runtime.layer_op import LayerOp


class Task(NamedTuple):
    """How one node is computed. Its result may be written over any of `overwritable`."""

    plan: Plan
    inputs: Sequence[Node]
    overwritable: Sequence[Node] = ()


def task_for(node: Node) -> Task:
    inputs = node.inputs
    shapes = [known(x.shape) for x in inputs]
    match node.op:
        case LayerOp() as op:
            return Task(op.plan(shapes), inputs, _alike(node, inputs[1:]) if op.window else ())
        case Fused() as op:
            plan, read = plan_fused(op, node)
            return Task(plan, read, _alike(node, read))
        case WideArithmetic(name):
            return Task(plan_wide_arithmetic(name, node.dtype, shapes[0]), inputs, inputs)
        case Softmax():
            return Task(plan_softmax(*shapes), inputs)
        case Extent():
            return Task(plan_extent(*shapes), inputs)
        case MatMul():
            return Task(plan_matmul(*shapes), inputs)
        case Gather(axis):
            return Task(plan_gather(shapes[0], node.dtype, axis, shapes[1], inputs[1].dtype), inputs)
    return Task(plan_copy(pieces_of(node), known(node.shape), node.dtype), inputs)


def _alike(node: Node, inputs: Sequence[Node]) -> list[Node]:
    return [x for x in inputs if x.shape == node.shape and x.dtype.itemsize == node.dtype.itemsize]
