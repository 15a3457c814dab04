"""Which models are in memory: loaded on demand, one at a time, and evicted to stay within the budget.

Only the event loop's thread calls this module, so it needs no locks.
"""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile
from pathlib import Path

from bytemill import runtime
from bytemill.binding.allowance import packing_allowance
from bytemill.errors import Error, LimitExceeded, UnsupportedModel
from bytemill.serving.errors import StillChanging
from bytemill.serving.repository.version import Signature, Version
from bytemill.serving.scheduling.memory import CollectorRelief, return_free_memory
from bytemill.serving.settings import format_size
from bytemill.serving.telemetry import logs
from bytemill.serving.telemetry.ledger import Count, Gauge, Ledger

# Buffers past this share of the budget are dropped, rather than other models' weights.
_BUFFER_SHARE = 0.25
# An evicted model that a request keeps in memory still takes requests that are this many times smaller. Each of those
# can let in only smaller ones again, so the model does come free.
_JOINING_RATIO = 4


@dataclass(eq=False)
class Resident:
    """A version that is in memory, or on its way there. `model` is set while it is usable."""

    version: Version
    loading: asyncio.Task[None] = field(init=False)
    model: runtime.Model | None = None
    users: int = 0
    bytes: int = 0
    loaded_bytes: int = 0  # before any run; until it is loaded, the best guess at that
    may_evict: bool = False  # whether anyone needs it in memory, and not just to know that it works
    request_sizes: list[int] = field(default_factory=list)  # the bytes of each request that has claimed it

    @property
    def largest_request(self) -> int:
        return max(self.request_sizes, default=0)


class Residency:
    """One worker's models in memory. Whoever calls `claim` or `share` must call `release`."""

    def __init__(self, budget: int, ledger: Ledger, load: Callable[[Version], runtime.Model]) -> None:
        self.pinned: dict[str, Version] = {}
        self._budget = budget
        self._ledger = ledger
        self._load_version = load
        self._used = 0
        self._claimable: OrderedDict[Version, Resident] = OrderedDict()  # the least recently used first
        self._counted: set[Resident] = set()  # these, once loaded, and the evicted ones that are still in use
        self._leaving: set[Resident] = set()  # those evicted ones alone
        # The loads that wait for room, in order, each with the evicted models that it first waited for.
        self._waiting: dict[Resident, frozenset[Resident]] = {}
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

    def claim(self, version: Version, request_size: int | None = None, *, may_evict: bool = True) -> Resident:
        """Keep a version in memory until `release`, starting its load if need be. A request gives its size to both.

        Once `loading` is done, either `model` is set or the version has a `problem`. Unless the claim `may_evict`, it
        may instead have only its signature, for lack of free room.
        """
        if resident := self._claimable.get(version):
            self._claimable.move_to_end(version)
        if request_size is not None and (resident is None or resident.model is None):
            resident = self._still_open(version, request_size) or resident
        if resident is None:
            resident = self._claimable[version] = Resident(version, loaded_bytes=version.file.least_resident_bytes)
            resident.loading = asyncio.create_task(self._load_in_turn(resident))
        if request_size is not None:
            resident.request_sizes.append(request_size)
        resident.may_evict |= may_evict
        resident.users += 1
        return resident

    def share(self, resident: Resident) -> None:
        """Add a claim to one that the caller holds."""
        resident.users += 1

    def release(self, resident: Resident, request_size: int | None = None) -> None:
        """End a claim."""
        if request_size is not None:
            resident.request_sizes.remove(request_size)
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

    def _still_open(self, version: Version, request_size: int) -> Resident | None:
        """An evicted copy that a far larger request keeps in memory anyway."""
        copies = (resident for resident in self._leaving if resident.version is version)
        return next((copy for copy in copies if request_size * _JOINING_RATIO < copy.largest_request), None)

    async def _load_in_turn(self, resident: Resident) -> None:
        if (wait := resident.version.quiet_at - time.monotonic()) > 0:  # a copy of its files may still be going on
            await asyncio.sleep(wait)
        try:
            while not await self._take_turn(resident):  # it waits outside its turn, so that other loads go on
                self._waiting.setdefault(resident, frozenset(self._leaving))
                await self._freed.wait()
        finally:
            if resident.model is None:
                self._forget(resident)
            if self._waiting.pop(resident, None) is not None:
                self._wake_waiting()

    async def _take_turn(self, resident: Resident) -> bool:
        """Load a version, or find out why that fails. False if it has to wait for room."""
        async with self._turn:
            if not resident.users:  # everyone who asked has given up
                return True
            version, row = resident.version, self._ledger.row(resident.version.key)
            self.share(resident)
            try:
                return await self._load(resident, row)
            except StillChanging as error:
                version.fail(error)
            except Exception as error:
                version.fail(_as_problem(error))
                row[Count.LOAD_FAILURES] += 1
                logs.warning("load failed", model=version.name, version=version.number or None, reason=version.problem)
                self._loader.submit(return_free_memory)
            finally:
                if resident.model is None:
                    self._count(resident, 0)
                self.release(resident)
            return True

    async def _load(self, resident: Resident, row: memoryview) -> bool:
        version = resident.version
        if self._make_room(resident):
            self._count(resident, resident.loaded_bytes)  # or other models' buffers could take the room meanwhile
        elif resident.may_evict:
            return False
        began = time.monotonic_ns()
        model = await asyncio.get_running_loop().run_in_executor(self._loader, self._read, version)
        elapsed = time.monotonic_ns() - began
        if not model.from_cache:  # a mapped one leaves little behind, and its first run would fault those pages in
            self._loader.submit(return_free_memory)
        self._count(resident, 0)
        if self._used + model.resident_bytes > self._budget:
            model.trim()  # what its trial run left behind is not worth an eviction
        resident.loaded_bytes = model.resident_bytes
        if fits := self._make_room(resident):
            resident.model = model
            self._counted.add(resident)
            self._relief.after_load(len(self._counted))
            self._count(resident, resident.loaded_bytes)
        elif resident.may_evict:  # it is larger than was guessed, and may not wait in memory beyond the budget
            return False
        version.signature = Signature(model.inputs, model.outputs)
        if version.replaces:
            self.drop(version.replaces)
            version.replaces = None
        row[Count.LOADS] += fits
        row[Count.LOADS_FROM_CACHE] += fits and model.from_cache
        row[Count.LOAD_TIME] += fits and elapsed
        return True

    def _read(self, version: Version) -> runtime.Model:
        with self.packing_for(version.name):
            return self._load_version(version)

    def _make_room(self, newcomer: Resident) -> bool:
        """Evict for a newcomer, if it may. Returns whether it fits now, and raises if it never will."""
        name, size = newcomer.version.name, newcomer.loaded_bytes
        # A load that has been passed, and still has no room although what it waited for has left, is not passed again.
        earlier = takewhile(lambda other: other is not newcomer, self._waiting)
        needed = size + sum(other.loaded_bytes for other in earlier if self._waiting[other].isdisjoint(self._leaving))
        if self._used + needed <= self._budget:
            return True
        pinned = (self._claimable.get(version) for other, version in self.pinned.items() if other != name)
        room = self._budget - sum(resident.bytes for resident in pinned if resident)
        if size > room:
            raise self._too_large(name, size)
        if needed > room or not newcomer.may_evict:
            return False
        while self._used + needed > self._budget:
            victim = self._victim(newcomer)
            enough_is_leaving = self._used - sum(other.bytes for other in self._leaving) + needed <= self._budget
            if enough_is_leaving and (victim is None or victim.users):
                return False
            # A pinned version gives way only to another version of the same model, or it could never be replaced.
            own = (other for other in self._loaded() if other.version.name == name)
            if (victim := victim or next(own, None)) is None:
                raise self._too_large(name, size)
            self._evict(victim)
        return True

    def _victim(self, spared: Resident) -> Resident | None:
        """The next to be evicted: the least recently used idle one, or else the busy one with the smallest requests."""
        busy = []
        for other in self._loaded():
            if other is not spared and not self._is_pinned(other):
                if not other.users:
                    return other
                busy.append(other)
        return min(busy, key=lambda other: other.largest_request, default=None)

    def _wake_waiting(self) -> None:
        self._freed.set()
        self._freed.clear()

    def _loaded(self) -> Iterator[Resident]:
        return (resident for resident in self._claimable.values() if resident.model is not None)

    def _evict(self, resident: Resident) -> None:
        """A busy model takes only far smaller requests from now on, so that it does come free."""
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
            self._wake_waiting()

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
