"""The ledger as Triton's statistics."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from typing import Any

from bytemill.serving.pacing import paced
from bytemill.serving.repository.catalog import Catalog
from bytemill.serving.telemetry.ledger import BATCH_SIZE, QUEUE_TIME, Count, Key, Ledger


async def served_versions(catalog: Catalog, name: str | None, asked: str | None) -> list[Key]:
    """The version that is asked for, or else all that are served: of one model, or with no `name` of every model."""
    if name:
        named = catalog.entry(name)
        return [version.key for version in (named.working() if asked is None else [named.find(asked)])]
    keys = []
    async for name in paced(await asyncio.to_thread(catalog.repository.names)):
        if entry := catalog.glance(name):
            keys += [version.key for version in entry.working()]
    return keys


async def triton_statistics(ledger: Ledger, keys: Iterable[Key]) -> AsyncIterator[dict[str, Any]]:
    """The entries of `model_stats` for these versions, over all workers."""
    await ledger.catch_up()
    async for key in paced(keys):
        yield _entry(key, ledger.total(key))


def _entry(key: Key, row: list[int]) -> dict[str, Any]:
    def duration(count: int, time: int) -> dict[str, int]:
        return {"count": row[count], "ns": row[time]}

    unused = {"count": 0, "ns": 0}  # Triton's cache of replies
    return {
        "name": key[0],
        "version": str(key[1]),
        "last_inference": row[Count.LAST_SUCCESS],
        "inference_count": row[Count.ITEMS],
        "execution_count": sum(row[BATCH_SIZE.first : BATCH_SIZE.sum_slot]),
        "inference_stats": {
            "success": duration(Count.SUCCESSES, Count.SUCCESS_TIME),
            "fail": duration(Count.FAILURES, Count.FAILURE_TIME),
            "queue": duration(Count.SUCCESSES, QUEUE_TIME.sum_slot),
            "compute_input": duration(Count.SUCCESSES, Count.DECODE_TIME),
            "compute_infer": duration(Count.SUCCESSES, Count.COMPUTE_TIME),
            "compute_output": duration(Count.SUCCESSES, Count.ENCODE_TIME),
            "cache_hit": unused,
            "cache_miss": unused,
        },
    }
