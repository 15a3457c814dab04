"""How a new version's inputs, outputs and vectors differ from those of the version that callers use now."""

from collections.abc import Iterator, Sequence

import numpy as np

from bytemill.serving.repository.version import Version
from bytemill.tensors import TensorSpec
from bytemill.wire import datatype_of

_MOST_LISTED = 20
# As a share of a vector's length. It is a cosine of 0.99, and another precision of the same weights stays within it.
_MOST_DRIFT = 0.14


def signature_warnings(old: Version | None, new: Version) -> list[str]:
    """A sentence for each input or output that was added, removed or changed. Both versions have been loaded."""
    if old is None or old.signature is None or new.signature is None:
        return []
    warnings = [
        *_differences("input", old.number, old.signature.inputs, new.signature.inputs),
        *_differences("output", old.number, old.signature.outputs, new.signature.outputs),
    ]
    if len(warnings) > _MOST_LISTED:
        warnings[_MOST_LISTED:] = [f"{len(warnings) - _MOST_LISTED} more inputs and outputs differ"]
    return warnings


def vector_warnings(old: Version | None, new: Version) -> list[str]:
    """A sentence if both are embedders, and what the one has embedded cannot be searched with the other."""
    if old is None or (before := old.sample_vector) is None or (after := new.sample_vector) is None:
        return []
    if before.shape == after.shape and np.linalg.norm(after - before) <= _MOST_DRIFT * np.linalg.norm(before):
        return []
    return [f"its vectors will not match those of version {old.number}; embed again whatever you have stored"]


def _differences(role: str, number: int, old: Sequence[TensorSpec], new: Sequence[TensorSpec]) -> Iterator[str]:
    before, after = ({spec.name: _type_of(spec) for spec in specs} for specs in (old, new))
    for name in before | after:
        tensor = f"{role} {name!r:.200}"
        if name not in after:
            yield f"{tensor} of version {number} is gone"
        elif name not in before:
            yield f"{tensor}, {after[name]}, is new since version {number}"
        elif before[name] != after[name]:
            yield f"{tensor} is {after[name]}, but was {before[name]} in version {number}"


def _type_of(spec: TensorSpec) -> str:
    return f"{datatype_of(spec.dtype)} {list(spec.shape)}"
