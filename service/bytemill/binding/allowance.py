"""A cap on packed weights, checked before they are allocated: a very narrow layer packs to 64 times its size."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from bytemill.binding.plan import aligned_bytes
from bytemill.tensors import Array


@dataclass
class _Allowance:
    most: int
    used: int = 0


class _OverdrawnError(Exception):
    """Not a `bytemill.Error`, which a loader would list among the model's faults, and go on."""


_current: ContextVar[_Allowance | None] = ContextVar("allowance", default=None)


@contextmanager
def packing_allowance(most_bytes: int, refusal: Callable[[int], Exception]) -> Iterator[None]:
    """Raise `refusal(bytes needed so far)` if the layers built inside would pack to more than this in all."""
    allowance = _Allowance(most_bytes)
    token = _current.set(allowance)
    try:
        yield
    except _OverdrawnError:
        raise refusal(allowance.used) from None
    finally:
        _current.reset(token)


def reserve(count: int) -> None:
    """Count bytes that a model is about to allocate and keep."""
    if allowance := _current.get():
        allowance.used += count
        if allowance.used > allowance.most:
            raise _OverdrawnError


def new_packed(count: int) -> Array:
    """Room for a layer's packed weights."""
    reserve(count)
    return aligned_bytes(count)
