"""What a primitive tells the runtime: how its node is computed, and how `bytemill inspect` names that step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from bytemill.binding import machine
from bytemill.binding.plan import Plan
from bytemill.graph.sizes.dims import known

if TYPE_CHECKING:
    from bytemill.graph.ir.nodes import Node


class Planned(NamedTuple):
    """A native plan computes the node from `inputs`. It may write its result over any of `overwritable`."""

    plan: Plan
    inputs: Sequence[Node]
    overwritable: Sequence[Node] = ()


def planned(
    operator: str, node: Node, options: object, reads: Sequence[Node] | None = None, overwritable: Sequence[Node] = ()
) -> Planned:
    """By `bm_<operator>_plan`. It reads all the node's inputs, unless told which."""
    plan = Plan(operator, options, known(node.shape), node.dtype)
    return Planned(plan, node.inputs if reads is None else reads, overwritable)


class Alias(NamedTuple):
    """Nothing runs: the node's bytes already lie within its first input, starting at `offset`."""

    offset: int = 0


class Listing(NamedTuple):
    """`operations` counts the multiplies and adds of a step with weights, or is 0 while its shape is free."""

    action: str
    kernel: str
    in_float: bool = False
    operations: int = 0


def kernel_name(stem: str) -> str:
    """The name of a kernel that is compiled for each vector width, such as `softmax_avx2`."""
    return f"{stem}_{machine.plain_isa()}"


def laid_out_like(node: Node, inputs: Sequence[Node]) -> list[Node]:
    """The inputs whose elements lie where the node's do, which a kernel that works element by element can overwrite."""
    return [x for x in inputs if x.shape == node.shape and x.dtype.itemsize == node.dtype.itemsize]
