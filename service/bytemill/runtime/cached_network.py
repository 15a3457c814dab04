"""A network whose weights lie in a cache entry, and which gives no answer from an entry that has changed."""

import os
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

from bytemill.binding.mapping import MappedFile
from bytemill.errors import Error
from bytemill.graph.ir.nodes import Graph, Node
from bytemill.runtime.cache import Entry, PackedCache
from bytemill.runtime.compiled import Compiled
from bytemill.runtime.encoding import decode, encode
from bytemill.runtime.model import Feeds, Model
from bytemill.runtime.network import Network
from bytemill.runtime.schedule import Cost
from bytemill.tensors import Array

T = TypeVar("T")
Recompile = Callable[[], tuple[Sequence[str], Compiled]]
"""Compiles the model from its files again, and gives their digests too."""

# A call that is disturbed this often goes on in private memory, so that it ends even under a writer that never stops.
_SHARED_ATTEMPTS = 2

_renewing = threading.Lock()


def _unlock_in_child() -> None:
    global _renewing
    _renewing = threading.Lock()


os.register_at_fork(after_in_child=_unlock_in_child)


class _Loaded(NamedTuple):
    model: Network
    file: MappedFile | None  # None if the weights are in private memory


class CachedNetwork(Model):
    """Stands for a Network, and swaps it for an equal one when its entry is no longer current.

    Each call checks the entry before it starts, and again before its result is used. If the second check fails, the
    call is repeated. `recompile` is the last resort, for when no sound copy of the entry is left.
    """

    def __init__(
        self,
        entry: Entry[Compiled],
        cache: PackedCache,
        recompile: Recompile,
        from_cache: bool,
        is_image_tower: bool = False,
    ) -> None:
        self._is_image_tower = is_image_tower
        self._cache, self._key, self._recompile = cache, entry.key, recompile
        self._adopt(entry)
        first = self._loaded.model
        super().__init__(first.inputs, first.outputs, first.batching, first.packed_bytes, from_cache, first.precision)
        self.remarks = first.remarks

    @property
    def graph(self) -> Graph:
        return self._loaded.model.graph

    def run(self, feeds: Feeds, seed: int = 0) -> dict[str, Array]:
        return self._checked(Network.run if seed == 0 else partial(Network.run, seed=seed), feeds)

    def steps(self, feeds: Feeds) -> list[Node]:
        return self._checked(Network.steps, feeds)

    def profile(self, feeds: Feeds) -> list[float]:
        return self._checked(Network.profile, feeds)

    def cost(self, feeds: Feeds) -> Cost:
        return self._checked(Network.cost, feeds)

    def quick_cost(self, feeds: Feeds) -> Cost | None:
        model, file = self._loaded
        if file is None:
            return model.quick_cost(feeds)
        # Renewing an entry is slow, so that is left to `cost`.
        try:
            cost = model.quick_cost(feeds) if file.is_current() else None
        except Exception:
            if file.is_current():
                raise
            return None
        return cost if file.is_current() else None

    def read_metadata(self) -> dict[str, Array]:
        """A private copy of the file's metadata, such as a tokenizer."""
        return self._checked(lambda *_: {key: value.copy() for key, value in self._metadata.items()}, {})

    @property
    def resident_bytes(self) -> int:
        return self._loaded.model.resident_bytes

    def trim(self) -> None:
        self._loaded.model.trim()

    def _checked(self, method: Callable[[Network, Feeds], T], feeds: Feeds, attempt: int = 1) -> T:
        model, file = self._loaded
        if file is None:
            return method(model, feeds)
        if file.is_current():
            try:
                result = method(model, feeds)
                if file.is_current() or file.was_rescued():
                    return result
            except Exception:
                if file.is_current():  # else the change may be what raised it
                    raise
        self._renew(file, shared=attempt <= _SHARED_ATTEMPTS)
        return self._checked(method, feeds, attempt + 1)

    def _renew(self, file: MappedFile, shared: bool) -> None:
        with _renewing:
            if self._loaded.file is not file:  # another thread was first
                return
            self._adopt(self._cache.renew(self._key, file, decode, shared=shared) or self._rebuilt(shared))

    def _rebuilt(self, shared: bool) -> Entry[Compiled]:
        problem = "the model's cache entry was damaged while in use, and cannot be rebuilt"
        try:
            digests, compiled = self._recompile()
        except Error as error:
            raise Error(f"{problem}: {error}") from error
        if self._cache.key_for(digests) != self._key:
            raise Error(f"{problem}, since its file now holds another model; load it again")
        stored = self._cache.store(digests, encode(compiled), decode) if shared else None
        return stored or Entry(compiled, self._key, None)

    def _adopt(self, entry: Entry[Compiled]) -> None:
        self._metadata = entry.value.metadata
        compiled = (self._is_image_tower and entry.value.image_tower) or entry.value
        self._loaded = _Loaded(Network(compiled), entry.file)
