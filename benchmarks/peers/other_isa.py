"""Bytemill itself on another instruction set."""

from collections.abc import Iterator
from contextlib import contextmanager

from bytemill.binding import machine

from ..kernels.cases import Case
from ..timing import Contender


@contextmanager
def building_for(isa: str) -> Iterator[None]:
    usual = machine.isa()
    machine.set_isa(isa)
    try:
        yield
    finally:
        machine.set_isa(usual)


def contender(name: str, case: Case, threads: int) -> Contender:
    with building_for(name):
        return case.contender()
