"""One request's work, which is done in turns. Several works of one model may share a turn."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Generic, Literal, NamedTuple, Self, TypeVar

from bytemill.errors import EmptyInput, TextLimit
from bytemill.runtime.schedule import Cost
from bytemill.tensors import Tensors

T = TypeVar("T")

Pace = Literal["fixed", "urgent", "bulk"]
"""A "fixed" work knows what its next turn costs. The others only guess, and do as much as fits a slice: "urgent" ones
are short and have someone waiting for them, and "bulk" ones take many slices."""


class Limits(NamedTuple):
    """What one request may ask for. `check_cost` raises for a cost that is too high."""

    check_cost: Callable[[Cost], None] = lambda _: None
    max_texts: int = sys.maxsize
    max_images: int = sys.maxsize
    max_image_pixels: int | None = None
    truncate: bool = False  # for a request that does not say

    def check_texts(self, count: int) -> None:
        if not count:
            raise EmptyInput("text", "the request has no texts; it needs at least one")
        if count > self.max_texts:
            raise TextLimit(
                f"the request has {count} texts, but --max-texts is {self.max_texts}; send them in several requests"
            )


class Work(ABC):
    """It is in at most one turn at a time, and so on one thread. A turn updates these attributes."""

    pace: Pace = "fixed"
    is_planned = True  # or else `plan` must be called, on a thread, before the other attributes mean anything
    decodes = False  # whether `plan` and `decode` spend their time on the request's files

    cost = Cost(0, 0)  # of its next turn
    key: Hashable | None = None  # "fixed" works share a turn if their keys are equal and not None
    fill = 0.0  # for the other paces, how much of a slice it could fill
    turns = 0  # those in which it has moved on
    held_bytes = 0  # between turns, beyond the request itself

    outcome: Tensors | Exception | None = None  # until it is done
    items = tokens = truncated = 0  # the rows or texts that it has, their tokens, and the texts that were cut

    def plan(self) -> None:  # noqa: B027
        """Check the request, and find the cost of its first turn."""

    def decode(self) -> None:  # noqa: B027
        """The part of a turn that it cannot share. A failure becomes its outcome."""

    @classmethod
    @abstractmethod
    def run(cls, works: Sequence[Self], allowed: Cost) -> None:
        """Give decoded works a turn together. A slice costs no more than is `allowed`."""

    def run_alone(self) -> Tensors:
        """Take all its turns now."""
        if not self.is_planned:
            self.plan()
        while self.outcome is None:
            self.decode()
            if self.outcome is None:
                self.run([self], Cost(sys.maxsize, sys.maxsize))
        if isinstance(self.outcome, Exception):
            raise self.outcome
        return self.outcome


class Chore(Work, Generic[T]):
    """A computation that runs no network. Its `cost` is that of a network which takes about as long."""

    result: T

    def __init__(self, function: Callable[[], T], cost: Cost) -> None:
        self._function, self.cost = function, cost

    @classmethod
    def run(cls, works: Sequence[Self], allowed: Cost) -> None:
        for work in works:
            work.result, work.outcome = work._function(), {}
