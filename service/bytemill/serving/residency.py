"""Which models are in memory: loaded on demand, one at a time, and evicted to stay within the budget.

Only the event loop's thread calls this module, so it needs no locks.
"""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from bytemill import runtime
from bytemill.binding.allowance import packing_allowance
from bytemill.errors import Error, LimitExceeded, UnsupportedModel
from bytemill.serving import logs
from bytemill.serving.errors import StillChanging
from bytemill.serving.ledger import Count, Gauge, Ledger
from bytemill.serving.loading import load_version
from bytemill.serving.memory import CollectorRelief, return_free_memory
from bytemill.serving.repository.version import Signature, Version
from bytemill.serving.settings import format_size

# Buffers past this share of the budget are dropped, rather than other models' weights.
_BUFFER_SHARE = 0.25


@dataclass(eq=False)
class Resident:
    """A version that is in memory, or on its way there. `model` is set while it is usable."""

    version: Version
    loading: asyncio.Task[None] = field(init=False)
    model: runtime.Model | None = None
    users: int = 0
    bytes: int = 0
    loaded_bytes: int = 0  # before any run


class Residency:
    """One worker's models in memory. Whoever calls `claim` or `share` must call `release`."""

    def __init__(self, budget: int, cache: runtime.PackedCache, ledger: Ledger, request_limit: runtime.Cost) -> None:
        self.pinned: dict[str, Version] = {}
        self._budget = budget
        self._cache = cache
        self._ledger = ledger
        self._request_limit = request_limit  # which a trial run keeps to
        self._used = 0
        self._claimable: OrderedDict[Version, Resident] = OrderedDict()  # the least recently used first
        self._counted: set[Resident] = set()  # these, once loaded, and the evicted ones that are still in use
        self._leaving: set[Resident] = set()  # those evicted ones alone
        self._turn = asyncio.Lock()
        self._freed = asyncio.Event()
        self._loader = ThreadPoolExecutor(1, "load")
        self._relief = CollectorRelief()

    def holds(self, version: Version) -> bool:
        """Whether a request for this version could run without a load."""
        resident = self._claimable.get(version)
        return resident is not None and resident.model is not None

    def names(self) -> set[str]:
        """The models with a version in memory."""
        return {version.name for version in self._claimable}

    def claim(self, version: Version) -> Resident:
        """Keep a version in memory until `release`, starting its load if need be.

        Once `loading` is done, either `model` is set or the version has a `problem`.
        """
        resident = self._claimable.get(version)
        if resident is None:
            resident = self._claimable[version] = Resident(version)
            resident.loading = asyncio.create_task(self._load_in_turn(resident))
        self._claimable.move_to_end(version)
        resident.users += 1
        return resident

    def share(self, resident: Resident) -> None:
        """Add a claim to one that the caller holds."""
        resident.users += 1

    def release(self, resident: Resident) -> None:
        """End a claim."""
        resident.users -= 1
        self._free_if_abandoned(resident)

    def load_in_background(self, version: Version) -> None:
        """Start a load that nobody waits for."""
        if version not in self._claimable:
            resident = self.claim(version)
            resident.loading.add_done_callback(lambda _: self.release(resident))

    def drop(self, version: Version) -> None:
        """Take a version out of memory, as soon as its present users are done."""
        if resident := self._claimable.pop(version, None):
            self._free_if_abandoned(resident)

    def drop_upload(self, path: Path) -> None:
        """Drop what was loaded from an upload's file, if it was never published."""
        for version in [version for version in self._claimable if version.uploaded and version.file.path == path]:
            self.drop(version)

    def recount(self, resident: Resident) -> None:
        """Account for the plans and buffers that a run left behind."""
        model = resident.model
        if model is None or (size := model.resident_bytes) == resident.bytes:
            return
        self._count(resident, size)
        if size - resident.loaded_bytes <= self._budget * _BUFFER_SHARE:
            while self._used > self._budget and (victim := self._victim(resident)) and not victim.users:
                self._evict(victim)
        if self._used > self._budget:
            model.trim()
            self._count(resident, model.resident_bytes)

    def packing_for(self, name: str) -> AbstractContextManager[None]:
        """Refuse a model before it packs to more than the whole budget. Any thread may use this."""
        return packing_allowance(self._budget, partial(self._too_large, name))

    async def _load_in_turn(self, resident: Resident) -> None:
        version = resident.version
        if (wait := version.quiet_at - time.monotonic()) > 0:  # its files are new, and a copy may still be going on
            await asyncio.sleep(wait)
        async with self._turn:
            if not resident.users:  # everyone who asked has given up
                self._forget(resident)
                return
            row = self._ledger.row(version.key)
            self.share(resident)
            parsed = True
            try:
                parsed = not (await self._load(resident, row)).from_cache
            except StillChanging as error:
                self._forget(resident)
                version.fail(error)
            except Exception as error:
                self._forget(resident)
                version.fail(_as_problem(error))
                row[Count.LOAD_FAILURES] += 1
                logs.warning("load failed", model=version.name, version=version.number or None, reason=version.problem)
            finally:
                self.release(resident)
            if parsed:  # a mapped model leaves little behind, and its first run would fault those pages in again
                self._loader.submit(return_free_memory)

    async def _load(self, resident: Resident, row: memoryview) -> runtime.Model:
        version = resident.version
        if (least := version.file.least_resident_bytes) > self._budget:
            raise self._too_large(version.name, least)
        await self._make_room(least, resident)
        began = time.monotonic_ns()
        model = await asyncio.get_running_loop().run_in_executor(self._loader, self._read, version)
        if self._used + model.resident_bytes > self._budget:
            model.trim()  # what its trial run left behind is not worth an eviction
        elapsed, size = time.monotonic_ns() - began, model.resident_bytes
        if size > self._budget or not await self._make_room(size, resident):
            raise self._too_large(version.name, size)
        resident.model, resident.loaded_bytes = model, size
        self._counted.add(resident)
        self._relief.after_load(len(self._counted))
        self._count(resident, size)
        version.signature = Signature(model.inputs, model.outputs)
        if version.replaces:
            self.drop(version.replaces)
            version.replaces = None
        row[Count.LOADS] += 1
        row[Count.LOADS_FROM_CACHE] += model.from_cache
        row[Count.LOAD_TIME] += elapsed
        return model

    def _read(self, version: Version) -> runtime.Model:
        with self.packing_for(version.name):
            return load_version(version, self._cache, self._request_limit)

    async def _make_room(self, size: int, newcomer: Resident) -> bool:
        """Evict until `size` more bytes fit. False if pinned models leave too little."""
        name = newcomer.version.name
        if self._used + size <= self._budget:
            return True
        pinned = (self._claimable.get(version) for other, version in self.pinned.items() if other != name)
        if sum(resident.bytes for resident in pinned if resident) + size > self._budget:
            return False
        while self._used + size > self._budget:
            if self._used - sum(other.bytes for other in self._leaving) + size <= self._budget:
                self._freed.clear()
                await self._freed.wait()
                continue
            # A pinned version gives way only to another version of the same model, or it could never be replaced.
            own = (other for other in self._loaded() if other.version.name == name)
            if (victim := self._victim(newcomer) or next(own, None)) is None:
                return False
            self._evict(victim)
        return True

    def _victim(self, spared: Resident) -> Resident | None:
        """The next to be evicted: the least recently used of the idle ones, or else of the busy ones."""
        busy = None
        for other in self._loaded():
            if other is not spared and not self._is_pinned(other):
                if not other.users:
                    return other
                busy = busy or other
        return busy

    def _loaded(self) -> Iterator[Resident]:
        return (resident for resident in self._claimable.values() if resident.model is not None)

    def _evict(self, resident: Resident) -> None:
        """A busy model takes no new requests from now on, so that it does come free."""
        self._ledger.row(resident.version.key)[Count.EVICTIONS] += 1
        self.drop(resident.version)

    def _forget(self, resident: Resident) -> None:
        if self._is_claimable(resident):
            del self._claimable[resident.version]

    def _free_if_abandoned(self, resident: Resident) -> None:
        if self._is_claimable(resident) or resident not in self._counted:
            return
        if resident.users:
            self._leaving.add(resident)
        else:
            resident.model = None
            self._leaving.discard(resident)
            self._counted.remove(resident)
            self._count(resident, 0)
            self._freed.set()

    def _count(self, resident: Resident, size: int) -> None:
        self._used += size - resident.bytes
        resident.bytes = size
        self._ledger.gauges[Gauge.RESIDENT_BYTES] = self._used
        self._ledger.gauges[Gauge.RESIDENT_MODELS] = len(self._counted)

    def _is_claimable(self, resident: Resident) -> bool:
        return self._claimable.get(resident.version) is resident

    def _is_pinned(self, resident: Resident) -> bool:
        return self.pinned.get(resident.version.name) is resident.version

    def _too_large(self, name: str, size: int) -> LimitExceeded:
        room = "is" if size > self._budget else "has too little left beside the pinned models, out of"
        return LimitExceeded(
            f"model {name!r} needs at least {format_size(size)}, but a worker's memory budget "
            f"{room} {format_size(self._budget)}; raise --memory-budget"
        )


def _as_problem(error: Exception) -> Error:
    if isinstance(error, Error):
        return error
    if not isinstance(error, OSError | MemoryError):
        logs.fault("unexpected failure in a load", error)
    problem = UnsupportedModel(f"it could not be loaded: {str(error) or type(error).__name__}")
    problem.__cause__ = error
    return problem
