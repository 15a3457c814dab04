"""What a worker does unasked: preloading, keeping its readiness true, and following the repository while idle.

A request always finds its own model as it is on disk. Following the repository only gets ahead of requests: it frees
deleted versions, and packs new ones. It polls, because change notifications miss other machines' writes to a shared
folder. Each round does a bounded amount of work, so with more models in memory each is looked at less often.
"""

import asyncio
from collections.abc import Callable, Iterable, Iterator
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
        self._quick_looks = self._in_turns(_QUICK_LOOKS)
        self._readings = self._in_turns(_READINGS)

    async def look(self) -> None:
        """One round."""
        engine, residency = self._engine, self._engine.residency
        changed = filterfalse(engine.catalog.seems_unchanged, next(self._quick_looks))
        for name in {*self._always, *engine.catalog.changing, *next(self._readings), *changed}:
            with suppress(Error):
                version = engine.choose(name, None)  # which frees deleted versions, and starts to pack a new one
                if residency.pinned.get(name) is version:
                    residency.load_in_background(version)
            await asyncio.sleep(0)

    def _in_turns(self, count: int) -> Iterator[list[str]]:
        """Goes round the models that are in memory or pinned, `count` at a time."""
        while True:
            names = list({*self._engine.residency.names(), *self._engine.residency.pinned})
            for start in range(0, len(names) or 1, count):
                yield names[start : start + count]
