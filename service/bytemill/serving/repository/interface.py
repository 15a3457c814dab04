"""A model's tensors as a Triton configuration presents them, which may differ from the ONNX file's own shapes.

A configuration that does not state `max_batch_size` changes no shape. Where it does, callers see its `dims`, and a
`reshape` converts between those and the file's shape. A request in the file's own shapes is still accepted.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from bytemill.tensors import Array, Shape, Tensors, TensorSpec


@dataclass(frozen=True)
class TensorConfig:
    """One `input` or `output` of a configuration. With batching, its shapes leave out the batch axis."""

    dims: Shape | None = None
    reshape: Shape | None = None
    format: str | None = None


class _Shapes(NamedTuple):
    """A tensor's whole shape as callers see it and, if it is reshaped, as the model does."""

    outer: Shape
    inner: Shape | None = None


@dataclass(frozen=True)
class Interface:
    """`inputs` and `outputs` are empty unless `max_batch_size` is stated. Each mapping is by the tensor's name."""

    max_batch_size: int | None = None
    inputs: dict[str, TensorConfig] = field(default_factory=dict)
    outputs: dict[str, TensorConfig] = field(default_factory=dict)
    label_files: dict[str, str] = field(default_factory=dict)

    @property
    def batched(self) -> bool | None:
        """Whether axis 0 of every tensor is the batch, or None if the configuration does not say."""
        return None if self.max_batch_size is None else self.max_batch_size > 0

    def overridden_by(self, other: "Interface") -> "Interface":
        """This interface, with whatever `other` states in place of its own."""
        base = self if other.max_batch_size is None else other
        return replace(base, label_files=self.label_files | other.label_files)

    def shown(self, spec: TensorSpec, *, is_input: bool) -> TensorSpec:
        """A tensor as the model's metadata gives it."""
        return spec._replace(shape=self._shapes(spec, is_input).outer)

    def as_config(self, spec: TensorSpec, *, is_input: bool) -> dict[str, Any]:
        """A tensor's shapes, and its format or label file, in Triton's JSON form."""
        outer, inner = self._shapes(spec, is_input)
        first = 1 if self.batched else 0
        fields: dict[str, Any] = {"dims": list(outer[first:])}
        if inner is not None:
            fields["reshape"] = {"shape": list(inner[first:])}
        if self.max_batch_size is not None:
            if is_input:
                fields["format"] = self.inputs.get(spec.name, TensorConfig()).format or "FORMAT_NONE"
            else:
                fields["label_filename"] = self.label_files.get(spec.name, "")
        return fields

    def reshaped(self, tensors: Tensors, specs: Sequence[TensorSpec], *, is_input: bool) -> Tensors | None:
        """Inputs in the file's shapes, or outputs in the configuration's. None if the caller uses the file's own."""
        converted = dict(tensors)
        for spec in specs:
            outer, inner = self._shapes(spec, is_input)
            if inner is not None and (tensor := tensors.get(spec.name)) is not None:
                source, target = (outer, inner) if is_input else (inner, outer)
                if _fits(tensor.shape, source):
                    converted[spec.name] = _reshaped(tensor, source, target)
                elif is_input:
                    return None
        return converted

    def _shapes(self, spec: TensorSpec, is_input: bool) -> _Shapes:
        """Where the configuration contradicts the file, which Triton would refuse, the file's shape stands."""
        config = (self.inputs if is_input else self.outputs).get(spec.name)
        if config is None or config.dims is None:
            return _Shapes(spec.shape)
        batch = spec.shape[:1] if self.batched else ()
        outer, inner = batch + config.dims, batch + (config.dims if config.reshape is None else config.reshape)
        if not _fits(spec.shape, inner) or _size(outer) != _size(inner):
            return _Shapes(spec.shape)
        if config.reshape is None:
            return _Shapes(tuple(map(max, outer, spec.shape)))  # a size that either of them fixes
        return _Shapes(outer, inner)


def _fits(shape: Shape, pattern: Shape) -> bool:
    return len(shape) == len(pattern) and all(a == b or -1 in (a, b) for a, b in zip(shape, pattern, strict=True))


def _size(pattern: Shape) -> tuple[int, int]:
    """Its number of free axes, and the product of the others."""
    return pattern.count(-1), abs(math.prod(pattern))


def _reshaped(tensor: Array, source: Shape, target: Shape) -> Array:
    """The free axes of `target` take the sizes of those of `source`, in order."""
    free = (size for size, pattern in zip(tensor.shape, source, strict=True) if pattern == -1)
    return tensor.reshape([next(free) if size == -1 else size for size in target])
