"""A request of tensors. Several merge into one run, where the model proves that each gets the bits it would alone."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Self

import numpy as np

from bytemill.runtime.schedule import Cost
from bytemill.runtime.work.work import Limits, Work
from bytemill.tensors import Array, Tensors

if TYPE_CHECKING:
    from bytemill.runtime.model import Model

Feeds = Mapping[str, Array]


class TensorWork(Work):
    """One run of a network."""

    def __init__(self, network: "Model", feeds: Feeds, limits: Limits, seed: int = 0) -> None:
        self.network, self.feeds, self.limits, self._seed = network, feeds, limits, seed
        # A shape that needs a new plan of the whole network takes too long for an event loop.
        if cost := network.quick_cost(feeds):
            self._expect(feeds, cost)
        else:
            self.is_planned = False

    def plan(self) -> None:
        self._expect(self.feeds, self.network.cost(self.feeds))

    @classmethod
    def run(cls, works: Sequence[Self], allowed: Cost) -> None:
        requests, counts = [work.feeds for work in works], [work._rows for work in works]
        outcomes = run_batch(works[0].network, requests, counts, works[0]._seed)
        for work, outcome in zip(works, outcomes, strict=True):
            work._accept(outcome)

    def _expect(self, feeds: Feeds, cost: Cost) -> None:
        """Make these the inputs of its next turn."""
        self.limits.check_cost(cost)
        self.feeds, self.cost, self.key = feeds, cost, merge_key(self.network, feeds)
        self._rows = items_of(self.network, feeds)
        self.items += self._rows

    def _accept(self, outcome: Tensors | Exception) -> None:
        self.outcome = outcome


def items_of(model: "Model", feeds: Feeds) -> int:
    """A request's length along the outputs' first axis. The model has accepted its shapes."""
    if model.batching == "rows":
        return max(map(len, feeds.values()))
    return max(len(feeds[model.inputs[1].name]) - 1, 0) if model.batching == "sequences" else 1


def merge_key(model: "Model", feeds: Feeds) -> Hashable | None:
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


def run_batch(
    model: "Model", requests: Sequence[Feeds], counts: Sequence[int], seed: int = 0
) -> list[Tensors | Exception]:
    """Each request's outputs or its error, from one run if that succeeds. A model that uses a seed never merges."""
    merged = _attempt(model, _merge(model, requests)) if len(requests) > 1 else None
    if isinstance(merged, dict) and all(len(output) == sum(counts) for output in merged.values()):
        ends = zip(accumulate(counts), counts, strict=True)
        return [{name: output[end - count : end] for name, output in merged.items()} for end, count in ends]
    return [_attempt(model, feeds, seed) for feeds in requests]


def _attempt(model: "Model", feeds: Feeds, seed: int = 0) -> Tensors | Exception:
    try:
        return model.run(feeds, seed)
    except Exception as error:
        return error


def _merge(model: "Model", requests: Sequence[Feeds]) -> Tensors:
    if model.batching == "rows":
        return {name: np.concatenate([feeds[name] for feeds in requests]) for name in requests[0]}
    x, offsets = (spec.name for spec in model.inputs)
    starts = accumulate((len(feeds[x]) for feeds in requests), initial=0)
    shifted = [feeds[offsets][1:].astype(np.int64) + start for feeds, start in zip(requests, starts, strict=False)]
    return {x: np.concatenate([feeds[x] for feeds in requests]), offsets: np.concatenate([[0], *shifted])}
