"""What a worker does unasked: preloading, keeping its readiness true, and following the repository while idle.

A request always finds its own model as it is on disk. Following the repository only gets ahead of requests: it frees
deleted versions, and packs new ones. It polls, because change notifications miss other machines' writes to a shared
folder. Each round does a bounded amount of work, so with more models in memory each is looked at less often.
"""

import asyncio
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import filterfalse

from bytemill.errors import Error
from bytemill.serving.engine import Engine
from bytemill.serving.errors import Unreadable
from bytemill.serving.repository.catalog import FRESH_SECONDS
from bytemill.serving.settings import ALL_MODELS
from bytemill.serving.telemetry import logs
from bytemill.serving.telemetry.ledger import Gauge

# In each round, this many models get one stat of their folder, and this many are read whole.
_QUICK_LOOKS, _READINGS = 500, 10
# A model that has just changed is likely to change again, as a copy goes on, so it is read in every round.
_ACTIVE_SECONDS, _MOST_ACTIVE = 60, 100


async def keep_up(engine: Engine) -> None:
    """Runs until cancelled."""
    repository = engine.catalog.repository
    wanted = {*engine.settings.preload, *engine.settings.pin, *await _once_readable(repository.given_names)}
    for name in await _once_readable(repository.names) if ALL_MODELS in wanted else ():
        with suppress(Error):  # the index says why, and the others serve
            await engine.load(name)
    required = sorted(wanted - {ALL_MODELS})
    missing = dict.fromkeys(required, "")
    watcher = Watcher(engine, always=required)
    while True:
        for name in required:
            await _check_required(engine, name, missing)
        engine.ledger.gauges[Gauge.READY] = not missing
        await asyncio.sleep(FRESH_SECONDS)
        await watcher.look()


async def _once_readable(names: Callable[[], list[str]]) -> list[str]:
    while True:
        try:
            return await asyncio.to_thread(names)
        except Unreadable as error:
            logs.warning("not ready until the repository can be read", reason=error)
            await asyncio.sleep(FRESH_SECONDS)


async def _check_required(engine: Engine, name: str, missing: dict[str, str]) -> None:
    """`missing` holds the models that cannot answer, each with the reason last logged. An evicted one can answer."""
    try:
        await (engine.load(name) if name in missing else engine.describe(name, None))
        missing.pop(name, None)
    except Error as error:
        if missing.get(name) != str(error):
            logs.warning("not ready until this model loads", model=name, reason=error)
        missing[name] = str(error)


class Watcher:
    """Follows the models that are in memory, and those in `always`."""

    def __init__(self, engine: Engine, always: Iterable[str] = ()) -> None:
        self._engine = engine
        self._always = set(always)
        self._quick_looks = _Rotation(self._watched, _QUICK_LOOKS)
        self._readings = _Rotation(self._watched, _READINGS)

    async def look(self) -> None:
        """One round."""
        engine, residency = self._engine, self._engine.residency
        changed = filterfalse(engine.catalog.seems_unchanged, self._quick_looks.take())
        for name in {*self._always, *self._active(), *self._readings.take(), *changed}:
            with suppress(Error):
                version = engine.choose(name, None)  # which frees deleted versions, and starts to pack a new one
                if residency.pinned.get(name) is version:
                    residency.load_in_background(version)
            await asyncio.sleep(0)

    def _watched(self) -> set[str]:
        return {*self._engine.residency.names(), *self._engine.residency.pinned}

    def _active(self) -> list[str]:
        changed_at, oldest = self._engine.catalog.changed_at, time.monotonic() - _ACTIVE_SECONDS
        for place, name in enumerate(sorted(changed_at, key=changed_at.__getitem__, reverse=True)):
            if place >= _MOST_ACTIVE or changed_at[name] < oldest:
                del changed_at[name]
        return list(changed_at)


class _Rotation:
    """Goes through a changing set of names, `count` at a time."""

    def __init__(self, names: Callable[[], Iterable[str]], count: int) -> None:
        self._names = names
        self._count = count
        self._left: list[str] = []

    def take(self) -> list[str]:
        self._left = self._left or list(self._names())
        taken = self._left[-self._count :]
        del self._left[-self._count :]
        return taken
