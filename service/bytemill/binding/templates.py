"""C memory made from plain dicts and lists, with a hole wherever a traced size went in.

A template holds the values of the request being traced. For another request, C copies it and fills in the holes.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from bytemill._native import ffi, lib
from bytemill.binding.names import planner
from bytemill.binding.sizes import Traced, plain

_REAL_HOLES = {4: lib.BM_HOLE_FLOAT, 8: 8}


class Hole(NamedTuple):
    """`at` so many bytes lies a traced number, or the address of another template."""

    at: int
    kind: int
    content: Any


class Template(NamedTuple):
    memory: Any
    holes: list[Hole]


class Options:
    """What one of bytemill.h's planners takes, made from the values that are `given`.

    A dict stands for a pointer to one struct, a list for an array, and a string for an enumerator, in lower case and
    without the prefix that its enum shares. `pointer` is what cffi takes. `template` is None unless a value depends on
    the request. `keep` is the memory that both point into.

    With `address_of`, which gives a traced number for a buffer, there is always a template, and it points nowhere.
    """

    def __init__(self, operator: str, given: object, address_of: Callable[[Any], Any] | None = None) -> None:
        self.keep: list[object] = []
        self._address_of = address_of
        holes: list[Hole] = []
        self.pointer = self._allocate(ffi.typeof(planner(operator)).args[1], given, 0, holes)
        self.template: Template | None = holes[0].content if holes else None

    def _convert(self, ctype: Any, value: Any, at: int, holes: list[Hole]) -> Any:
        """`value` as cffi takes it for a `ctype` that lies `at` so many bytes into some memory."""
        form = type(value)
        if form is int:
            return value
        if form is str:
            return _enumerators_of(ctype)[value]
        if form is Traced:
            holes.append(_hole_for(ctype, value, at))
            return value.value
        if not isinstance(value, dict | list | tuple):
            if ctype.kind == "pointer":
                self.keep.append(value)
                if self._address_of and value != ffi.NULL:
                    holes.append(Hole(at, ffi.sizeof(ctype), self._address_of(value)))
                    return ffi.NULL
            return value
        if ctype.kind == "pointer":
            return self._allocate(ctype, value, at, holes)
        if ctype.kind == "array":
            return self._convert_items(ctype.item, value, at, holes)
        fields = _fields_of(ctype)
        return {
            name: item if type(item) is int else self._convert(fields[name][0], item, at + fields[name][1], holes)
            for name, item in (value.items() if isinstance(value, dict) else zip(fields, value, strict=False))
        }

    def _convert_items(self, ctype: Any, items: Any, at: int, holes: list[Hole]) -> list[Any]:
        size = ffi.sizeof(ctype)
        return [
            item if type(item) is int else self._convert(ctype, item, at + index * size, holes)
            for index, item in enumerate(items)
        ]

    def _allocate(self, pointer: Any, value: Any, at: int, holes: list[Hole]) -> Any:
        own: list[Hole] = []
        items = self._convert_items(pointer.item, [value] if isinstance(value, dict) else value, 0, own)
        memory = ffi.new(_array_of(pointer.item), items)
        if own or self._address_of:
            holes.append(Hole(at, lib.BM_HOLE_ADDRESS, Template(memory, own)))
        else:
            self.keep.append(memory)
        return ffi.NULL if self._address_of else memory


def size_tensor(sizes: Sequence[Any], dtype: np.dtype[Any]) -> Template:
    """A tensor whose elements are computed from sizes. Integers wrap, as in a cast."""
    kind = _REAL_HOLES.get(dtype.itemsize) if dtype.kind == "f" else dtype.itemsize
    holes: list[Hole] = []
    values = []
    for index, size in enumerate(sizes):
        if type(size) is Traced:
            size = size * 1.0 if dtype.kind == "f" else size != 0 if dtype.kind == "b" else size.__trunc__()
        if type(size) is Traced and kind:
            holes.append(Hole(index * dtype.itemsize, kind, size))
            size = plain(size)
        values.append((size + 2**63) % 2**64 - 2**63 if type(size) is int and dtype.kind in "iu" else size)
    return Template(ffi.from_buffer(np.array(values).astype(dtype)), holes)


def _hole_for(ctype: Any, number: Any, at: int) -> Hole:
    kind, low, high = _hole_kind(ctype)
    if low is None:
        return Hole(at, kind, number * 1.0)
    if not low <= number <= high:  # as guards, these comparisons also check every later request
        raise OverflowError(f"{number} does not fit in a {ctype.cname}")
    return Hole(at, kind, number)


@cache
def _hole_kind(ctype: Any) -> tuple[int, int | None, int | None]:
    """The kind of `bm_hole` for a C type and, for an integer, its range."""
    size = ffi.sizeof(ctype)
    if ctype.cname in ("float", "double"):
        return _REAL_HOLES[size], None, None
    all_ones = int(ffi.cast(ctype, -1))
    if all_ones > 0:
        return size, 0, all_ones
    bound = 2 ** (8 * size - 1)
    return size, -bound, bound - 1


@cache
def _fields_of(struct: Any) -> dict[str, tuple[Any, int]]:
    return {name: (field.type, field.offset) for name, field in struct.fields}


@cache
def _array_of(ctype: Any) -> Any:
    return ffi.typeof(ffi.getctype(ctype, "[]"))


@cache
def _enumerators_of(enum: Any) -> dict[str, int]:
    words = [name.lower().split("_") for name in enum.relements]
    shared = next(count for count, column in enumerate(zip(*words, strict=False)) if len(set(column)) > 1)
    return {"_".join(name[shared:]): value for name, value in zip(words, enum.relements.values(), strict=True)}
