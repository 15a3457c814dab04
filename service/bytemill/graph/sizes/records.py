"""Finds and replaces the formulas within tuples and dataclasses, at any depth."""

import dataclasses
from collections.abc import Callable
from functools import cache
from typing import Any

from bytemill.graph.sizes.dims import Dim, Size

_PLAIN = {int, float, bool, str, type(None)}


def dims_in(value: Any) -> list[Dim]:
    return [value] if isinstance(value, Dim) else [dim for _, part in _parts(value) for dim in dims_in(part)]


def bound(value: Any, put_in: Callable[[Dim], Size]) -> Any:
    """The value with `put_in` applied to each formula, or this very value if that changes none."""
    if isinstance(value, Dim):
        size = put_in(value)
        return value if isinstance(size, Dim) and size == value else size
    changes = {key: new for key, old in _parts(value) if (new := bound(old, put_in)) is not old}
    if not changes:
        return value
    if isinstance(value, tuple):
        return tuple(changes.get(index, item) for index, item in enumerate(value))
    return dataclasses.replace(value, **changes)


def _parts(value: Any) -> list[tuple[Any, Any]]:
    """Those that may hold a formula, each with its index or name."""
    if isinstance(value, tuple):
        return [(index, part) for index, part in enumerate(value) if type(part) not in _PLAIN]
    return [(name, part) for name in _field_names(value.__class__) if type(part := getattr(value, name)) not in _PLAIN]


@cache
def _field_names(cls: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
