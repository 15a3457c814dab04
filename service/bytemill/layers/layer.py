"""What all layers share: the call, its checks and its plans."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from types import MappingProxyType
from typing import Any, ClassVar, Self

import numpy as np

from bytemill._native import ffi, lib
from bytemill.binding.plan import CONTIGUOUS_AND_ALIGNED, Plan, check, check_size
from bytemill.caches import SharedCache
from bytemill.errors import InvalidArgument
from bytemill.layers import checks
from bytemill.layers.checks import Arguments
from bytemill.layers.stored import StoredForm
from bytemill.tensors import Array, Shape, TensorSpec

MAX_PLANS = 32
_pointer, _call, _NULL = ffi.from_buffer, lib.bm_plan_call, ffi.NULL


class Layer(ABC):
    """An operator that is validated once, never changes, and may be called from many threads.

    `arguments` holds the constructor's keywords in plain form, with `weight_shape` and `weight_dtype` for `weight`.
    """

    op: ClassVar[str]
    call_names: ClassVar[tuple[str, ...]] = ("x",)
    array_names: ClassVar[tuple[str, ...]] = ()  # the constructor's arguments that are stored as tensors

    arguments: Arguments
    inputs: tuple[TensorSpec, ...]
    output: TensorSpec
    kernel_name: str
    packed: Array | None = None

    @abstractmethod
    def _describe(self) -> None:
        """Set `inputs`, `output` and whatever planning needs, from `arguments`."""

    @abstractmethod
    def _plan(self, *shapes: Shape) -> Plan:
        """Plan for shapes that fit `inputs`."""

    def _adopt(self, arguments: Arguments) -> None:
        for value in arguments.values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False
        self.arguments = MappingProxyType(dict(arguments))
        self._plans: SharedCache[object, Plan] = SharedCache(MAX_PLANS)
        self._last_used: tuple[object, Any] = None, None  # a key and its plan, which spares most calls the lookup
        self._describe()
        self._dtypes = (*(spec.dtype for spec in self.inputs), None)[:2]

    @classmethod
    def from_packed(cls, arguments: Arguments, packed: Array | None) -> Self:
        """Rebuild a layer from its `arguments` and `packed`, which is used in place. Only `pads` may differ."""
        layer = cls.__new__(cls)
        layer._adopt(arguments)
        return layer

    @property
    def packed_bytes(self) -> int:
        return 0 if self.packed is None else self.packed.nbytes

    @classmethod
    def node_inputs(cls) -> tuple[str, ...]:
        """What each input of the stored node is, in order: the call's arguments, then the constructor's arrays.

        An absent one is named "", or left off the end. All other arguments are attributes.
        """
        return cls.call_names + cls.array_names

    def stored_form(self) -> StoredForm:
        # Only `None` and empty lists are left to their defaults; ONNX has no good way to write either.
        attributes = {
            name: value
            for name, value in self._constructor_arguments().items()
            if value is not None and not (isinstance(value, list) and not value)
        }
        arrays = {name: attributes.pop(name) for name in self.array_names if name in attributes}
        present = {*arrays, *(spec.name for spec in self.inputs)}
        node_inputs = [name if name in present else "" for name in self.node_inputs()]
        return StoredForm(self.op, node_inputs, attributes, arrays, self.inputs, self.output)

    def _constructor_arguments(self) -> Arguments:
        return self.arguments

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the layer as a one-node ONNX model, which `bytemill.load` and the server read."""
        from bytemill.layers.to_onnx import save  # `import bytemill` does not load onnx

        save(self, path)

    def plan(self, *shapes: Shape) -> Plan:
        """A new native plan for inputs of these shapes."""
        for spec, shape in zip(self.inputs, shapes, strict=True):
            if len(shape) != len(spec.shape) or any(a not in (-1, b) for a, b in zip(spec.shape, shape, strict=True)):
                wanted = ", ".join("any" if size < 0 else str(size) for size in spec.shape)
                raise InvalidArgument(f"{spec.name} has shape {list(shape)}; it must have shape [{wanted}]")
            check_size(spec.name, shape)
        return self._plan(*map(tuple, shapes))

    def _run(self, first: Array, second: Array | None, out: Array | None) -> Array:
        """The call. The smallest take a few microseconds, so ordinary arrays pass with the fewest tests."""
        first_dtype, second_dtype = self._dtypes
        if not is_ready(first, first_dtype):
            first = self._prepare(0, first)
        if second is None and second_dtype is None:
            key: object = first.shape
        else:
            if second is None or not is_ready(second, second_dtype):
                second = self._prepare(1, second)
            key = first.shape, second.shape
        last_key, plan = self._last_used
        if key != last_key:
            plan = self._plan_for(key, first, second)

        y = (
            plan.new_output()
            if out is None
            else self._target(out, plan, [first] if second is None else [first, second])
        )
        if status := _call(plan.handle, _pointer(first), _NULL if second is None else _pointer(second), _pointer(y)):
            check(status)
        if out is None or out is y:
            return y
        out[...] = y
        return out

    def _prepare(self, index: int, value: object) -> Array:
        name = self.call_names[index]
        if index >= len(self.inputs):
            raise InvalidArgument(f"{name} was given, but this layer was not made to add one")
        return np.require(checks.tensor(name, value, [self.inputs[index].dtype.name]), requirements=("C", "A"))

    def _plan_for(self, key: object, *inputs: Array | None) -> Plan:
        try:
            plan = self._plans[key]
        except KeyError:
            plan = None
        plan = plan or self._plans.keep(key, self.plan(*(x.shape for x in inputs if x is not None)))
        self._last_used = key, plan
        return plan

    def _target(self, out: Array, plan: Plan, inputs: Sequence[Array]) -> Array:
        """Check `out`, and return it or, if it is unaligned, an array to copy into it."""
        if not isinstance(out, np.ndarray) or (out.dtype, out.shape) != (plan.output_dtype, plan.output_shape):
            raise checks.refusal("out", out, f"an array of {plan.output_dtype}{list(plan.output_shape)}")
        flags = out.flags
        if not (flags.c_contiguous and flags.writeable):
            raise InvalidArgument("out is strided or read-only; it must be contiguous and writeable")
        if np.may_share_memory(out, inputs[0]):
            raise InvalidArgument(f"out overlaps {self.call_names[0]}; it must not")
        for name, other in zip(self.call_names[1:], inputs[1:], strict=False):
            if np.may_share_memory(out, other) and not _is_same_array(out, other):
                raise InvalidArgument(f"out overlaps {name} without being that very array")
        return out if flags.aligned else plan.new_output()


def is_ready(value: Array, dtype: object) -> bool:
    return (
        type(value) is np.ndarray
        and value.dtype is dtype
        and value.flags.num & CONTIGUOUS_AND_ALIGNED == CONTIGUOUS_AND_ALIGNED
    )


def _is_same_array(a: Array, b: Array) -> bool:
    return a is b or (a.ctypes.data, a.dtype, a.shape) == (b.ctypes.data, b.dtype, b.shape)
