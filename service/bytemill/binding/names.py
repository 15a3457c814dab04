"""The planners and constants of bytemill.h by name, for the packages that do not use cffi themselves."""

from collections.abc import Callable
from typing import Any

from bytemill._native import ffi, lib

NULL: Any = ffi.NULL  # for a planner's optional pointer


def planner(operator: str) -> Callable[..., int]:
    """`bm_<operator>_plan`."""
    function: Callable[..., int] = getattr(lib, f"bm_{operator}_plan")
    return function


def code(name: str) -> int:
    """The enumerator `BM_<NAME>`."""
    value: int = getattr(lib, f"BM_{name.upper()}")
    return value
