"""How a new version's inputs, outputs and vectors differ from those of the version that callers use now."""

from collections.abc import Iterator, Sequence

import numpy as np

from bytemill.serving.repository.version import Version
from bytemill.tensors import Array, TensorSpec
from bytemill.wire import datatype_of

_MOST_LISTED = 20
# As a share of a vector's length. It is a cosine of 0.99, and another precision of the same weights stays within it.
_MOST_DRIFT = 0.14


def rollout_warnings(old: Version | None, new: Version) -> list[str]:
    """A sentence for each input or output that differs, for vectors that do, and for an inconclusive trial run."""
    warnings: list[str] = []
    if old and old.signature and new.signature:
        for role, before, after in zip(("input", "output"), old.signature, new.signature, strict=True):
            warnings += _differences(role, old.number, before, after)
        if len(warnings) > _MOST_LISTED:
            warnings[_MOST_LISTED:] = [f"{len(warnings) - _MOST_LISTED} more inputs and outputs differ"]
        if (was := old.sample_vector) is not None and (now := new.sample_vector) is not None and not _match(was, now):
            remedy = "embed again whatever you have stored"
            warnings.append(f"its vectors will not match those of version {old.number}; {remedy}")
    return [*warnings, new.warning] if new.warning else warnings


def _match(was: Array, now: Array) -> bool:
    """Whether what one embedder has embedded can be searched with the other."""
    return was.shape == now.shape and bool(np.linalg.norm(now - was) <= _MOST_DRIFT * np.linalg.norm(was))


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
