"""Merging several requests into one run, where the model proves that each gets the bits it would get alone."""

from collections.abc import Callable, Hashable, Sequence
from itertools import accumulate

import numpy as np

from bytemill.runtime import Model
from bytemill.tensors import Array

Tensors = dict[str, Array]


def items_of(model: Model, feeds: Tensors) -> int:
    """A request's length along the outputs' first axis. The model has accepted its shapes."""
    if model.batching == "rows":
        return max(map(len, feeds.values()))
    return max(len(feeds[model.inputs[1].name]) - 1, 0) if model.batching == "sequences" else 1


def merge_key(model: Model, feeds: Tensors) -> Hashable | None:
    """Requests merge if their keys are equal and not None."""
    if model.batching == "rows":
        counts = {len(tensor) for tensor in feeds.values()}
        # Unequal counts are a broadcast, which a merge would change.
        if len(counts) == 1 and 0 not in counts:
            return frozenset((name, tensor.dtype, tensor.shape[1:]) for name, tensor in feeds.items())
    elif model.batching == "sequences":
        x, offsets = (feeds[spec.name] for spec in model.inputs)
        # Shifting would hide wrong ends. Offsets that go backwards fail the batch, which is then run one by one.
        if len(offsets) > 1 and offsets[0] == 0 and offsets[-1] == len(x):
            return x.dtype, x.shape[1:]
    return None


def run_batch(model: Model, requests: Sequence[Tensors], counts: Sequence[int]) -> list[Tensors | Exception]:
    """Each request's outputs or its error, from one run if that succeeds."""
    merged = _attempt(model, _merge(model, requests)) if len(requests) > 1 else None
    if isinstance(merged, dict) and all(len(output) == sum(counts) for output in merged.values()):
        ends = zip(accumulate(counts), counts, strict=True)
        return [{name: output[end - count : end] for name, output in merged.items()} for end, count in ends]
    return [_attempt(model, feeds) for feeds in requests]


def prepared(prepare: Callable[[], Tensors]) -> Tensors | Exception:
    """A request's tensors, or the reason why there are none."""
    try:
        return prepare()
    except Exception as error:
        return error


def _attempt(model: Model, feeds: Tensors) -> Tensors | Exception:
    try:
        return model.run(feeds)
    except Exception as error:
        return error


def _merge(model: Model, requests: Sequence[Tensors]) -> Tensors:
    if model.batching == "rows":
        return {name: np.concatenate([feeds[name] for feeds in requests]) for name in requests[0]}
    x, offsets = (spec.name for spec in model.inputs)
    starts = accumulate((len(feeds[x]) for feeds in requests), initial=0)
    shifted = [feeds[offsets][1:].astype(np.int64) + start for feeds, start in zip(requests, starts, strict=False)]
    return {x: np.concatenate([feeds[x] for feeds in requests]), offsets: np.concatenate([[0], *shifted])}
