"""A trial run, which finds out before a model takes traffic whether it can answer any request.

Free sizes and all values have to be guessed, and a sound model may take only certain ones. So one success passes a
model, but failures refuse it only where they cannot be due to the guesses. Otherwise it passes with a warning.
"""

import math
import re
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from bytemill.errors import InvalidArgument, LimitExceeded, UnsupportedModel
from bytemill.graph.ir.nodes import Node
from bytemill.graph.primitives.loops import Loop
from bytemill.graph.primitives.movement import Reshape
from bytemill.graph.sizes.dims import Dim, Size, product, show
from bytemill.graph.stages import has_decisions
from bytemill.inputs.made_up.tensors import FILLS, guessed_shapes, sample_feeds
from bytemill.runtime.model import Model
from bytemill.runtime.schedule import Cost
from bytemill.runtime.stages import checking_costs
from bytemill.tensors import Shape

# The batch size and the size of every other free axis, the cheapest first.
_GUESSES = ((1, 1), (2, 32), (1, 224), (12, 48))
_MORE_SIZES = 6  # taken from the errors, which say what a step wanted
_MOST_LOOP_WORK = 2**34  # about half a second, since made-up values may never end a loop
_NUMBER = re.compile(r"(?<![\w.'/])[1-9][0-9]{0,6}(?![\w.])")


class TooCostly(LimitExceeded):
    """The model takes inputs of only one shape, and a run on them is past the limit."""

    def __init__(self, cost: Cost) -> None:
        super().__init__(f"every run needs {cost.memory_bytes:,} bytes of memory and {cost.work:.3g} operations")
        self.cost = cost


class _Failure(NamedTuple):
    shapes: dict[str, Shape]
    message: str
    is_too_large: bool = False


def try_out(model: Model, limit: Cost) -> str | None:
    """Run a model on made-up inputs that cost no more than `limit`. Returns a warning if no run succeeded.

    Raises UnsupportedModel if the model can answer no request, and TooCostly if it can answer none within the limit.
    """
    warnings = [_try_tower(tower, limit) for tower in model.towers]
    return next(filter(None, warnings), None)


def _try_tower(model: Model, limit: Cost) -> str | None:
    failures: list[_Failure] = []
    for shapes in _shapes_to_try(model, failures):
        if _answers(model, shapes, limit, failures):
            return None  # the model keeps its plan, which the first request is likely to need
    model.trim()
    first = failures[0]
    always_the_same = all(not one.is_too_large and one.message == first.message for one in failures)
    reason = first.message if always_the_same and _every_size_varies(model) else _impossible_reshape(model)
    if reason and not has_decisions(model.graph):  # other inputs might take another way
        raise UnsupportedModel(f"the model can answer no request: {reason}")
    inputs = ", ".join(f"{name} {list(shape)}" for name, shape in first.shapes.items())
    return (
        "the model is untested, because none of the inputs that were guessed for it suits it; "
        f"send it a real request. For {inputs:.300}: {first.message}"
    )


def _shapes_to_try(model: Model, failures: list[_Failure]) -> Iterator[dict[str, Shape]]:
    def guesses() -> Iterator[tuple[int, int]]:
        yield from _GUESSES
        named = (int(number) for failure in failures for number in _NUMBER.findall(failure.message))
        untried = [size for size in dict.fromkeys(named) if not any(size in guess for guess in _GUESSES)]
        for size in untried[:_MORE_SIZES]:
            yield from ((1, size), (size, size))

    for batch, size in guesses():
        shapes = guessed_shapes(model.inputs, batch, size)
        if all(shapes != failure.shapes for failure in failures):
            yield shapes


def _answers(model: Model, shapes: dict[str, Shape], limit: Cost, failures: list[_Failure]) -> bool:
    """Whether a run on these shapes succeeds. Each one that does not is added to `failures`."""
    input_bytes = sum(math.prod(shapes[spec.name]) * spec.dtype.itemsize for spec in model.inputs)
    try:
        if input_bytes > limit.memory_bytes:
            raise LimitExceeded("the inputs are too large to try")
        cost = model.cost(sample_feeds(model.inputs, shapes))
    except (InvalidArgument, LimitExceeded) as error:
        failures.append(_Failure(shapes, str(error), isinstance(error, LimitExceeded)))
        return False
    if cost.memory_bytes > limit.memory_bytes or cost.work > limit.work:
        if not any(-1 in spec.shape for spec in model.inputs):
            raise TooCostly(cost)
        failures.append(_Failure(shapes, "a run would need more memory or work than one request may", True))
        return False
    for fill in FILLS:
        try:
            with checking_costs(partial(_check_cost, model, limit)):
                model.truncating().run(sample_feeds(model.inputs, shapes, fill))
            return True
        except InvalidArgument as error:
            failures.append(_Failure(shapes, str(error)))
        except (LimitExceeded, MemoryError):
            failures.append(_Failure(shapes, "there is no memory for a run just now", True))
            break
    return False


def _check_cost(model: Model, limit: Cost, cost: Cost) -> None:
    if cost.work > _MOST_LOOP_WORK and any(isinstance(node.op, Loop) for node in model.graph.nodes()):
        raise InvalidArgument("these values keep a loop going for too long")
    if cost.memory_bytes > limit.memory_bytes or cost.work > limit.work:
        raise InvalidArgument("these values would need more memory or work than one request may")


def _every_size_varies(model: Model) -> bool:
    """Whether each free size in the graph differs between guesses. After a slice or a stride, they may be all alike."""
    sizes = (size for node in model.graph.nodes() for size in node.shape if isinstance(size, Dim))
    return not any(term.arguments for size in sizes for term in size.terms)


def _impossible_reshape(model: Model) -> str | None:
    """A reshape that no sizes satisfy. Its error names the guessed sizes, so only the formulas can show this."""
    for node in model.graph.nodes():
        if isinstance(node.op, Reshape) and _never_fits(node):
            return f"{node.name}: {show(node.inputs[0].shape)} cannot be reshaped to {show(node.shape)} at any size"
    return None


def _never_fits(node: Node) -> bool:
    before = product(node.inputs[0].shape)
    for size in node.shape:
        # A size written as -1 is the quotient of the element count and the other sizes, and must leave no remainder.
        match size:
            case Dim(terms=(term,), factor=1, offset=0) if term.name == "quotient":
                dividend, divisor = map(_multiple, term.arguments)
                if term.arguments[0] == before and dividend.of == divisor.of and dividend.factor % divisor.factor:
                    return product(node.shape) == size * term.arguments[1]
    fewer, more = sorted(map(_multiple, (before, product(node.shape))), key=lambda count: len(count.of))
    if fewer.of == more.of:
        return fewer.factor != more.factor
    return not fewer.of and fewer.factor % more.factor != 0


class _Multiple(NamedTuple):
    """`factor` times a product of whole numbers that depend on the request, which `of` names."""

    factor: int
    of: tuple[str, ...]


def _multiple(size: Size) -> _Multiple:
    if not isinstance(size, Dim):
        return _Multiple(size, ())
    whole = size.as_product()
    return _Multiple(whole.factor, tuple(term.key for term in whole.terms))
