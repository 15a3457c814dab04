"""What a worker does unasked: preloading, and following the repository while no request comes."""

import asyncio
from contextlib import suppress

from bytemill.errors import Error
from bytemill.serving import logs
from bytemill.serving.engine import Engine
from bytemill.serving.ledger import Gauge
from bytemill.serving.repository.catalog import FRESH_SECONDS
from bytemill.serving.settings import ALL_MODELS


async def keep_up(engine: Engine) -> None:
    """Preload, report ready, and keep the models in memory current. Runs until cancelled."""
    settings = engine.settings
    wanted = {*settings.preload, *settings.pin}
    if ALL_MODELS in wanted:
        for name in await asyncio.to_thread(engine.catalog.repository.names):
            with suppress(Error):  # the index says why, and the others serve
                await engine.load(name)
    missing = dict.fromkeys(sorted(wanted - {ALL_MODELS}), "")
    while True:
        await _preload(engine, missing)
        if not missing:
            engine.ledger.gauges[Gauge.READY] = 1
        await asyncio.sleep(FRESH_SECONDS)
        await _follow_repository(engine)


async def _preload(engine: Engine, missing: dict[str, str]) -> None:
    """Try each missing model. Those that still fail stay in `missing`, with the reason last logged."""
    for name, logged in list(missing.items()):
        try:
            await engine.load(name)
            del missing[name]
        except Error as error:
            missing[name] = str(error)
            if missing[name] != logged:
                logs.warning("not ready until this model loads", model=name, reason=error)


async def _follow_repository(engine: Engine) -> None:
    """Choosing a version is what frees the deleted ones, and starts to pack a new one."""
    residency = engine.residency
    for name in {*residency.names(), *residency.pinned}:
        with suppress(Error):
            version = engine.choose(name, None)
            if residency.pinned.get(name) is version:
                residency.load_in_background(version)
        await asyncio.sleep(0)
