"""The repository index: every version, whether it serves, and if not, why."""

import asyncio
from contextlib import suppress
from typing import Any

from bytemill.errors import Error
from bytemill.serving.engine import Engine
from bytemill.serving.errors import Unreadable
from bytemill.serving.pacing import paced
from bytemill.serving.repository.catalog import Entry
from bytemill.serving.repository.strays import Stray, find_strays
from bytemill.serving.repository.version import Version

# Only a load shows that a file works. One call spends this long on files never loaded, and the next carries on.
_CHECK_SECONDS = 3
_UNCHECKED = "not checked yet: it loads on first use"


async def build_index(engine: Engine, *, only_ready: bool = False) -> list[dict[str, Any]]:
    """A row for each version, by name and number, and for whatever looks like one but is not served."""
    strays: list[Stray] = []
    entries: dict[str, Entry] = {}
    async for name in paced(await asyncio.to_thread(engine.catalog.repository.names)):
        try:
            if entry := engine.catalog.read(name):
                entries[name] = entry
        except Unreadable as error:
            strays.append(Stray(name, None, str(error)))
    with suppress(TimeoutError):
        async with asyncio.timeout(_CHECK_SECONDS):
            await _check_new_files(engine, entries)
    models = {entry.location: (name, entry.contents) for name, entry in entries.items()}
    async for found in paced(find_strays(engine.catalog.repository, models)):
        strays += found
    rows = []
    async for entry in paced(entries.values()):
        rows += _rows(engine, entry)
    rows += [{**stray._asdict(), "state": "UNAVAILABLE"} for stray in dict.fromkeys(strays)]
    return sorted((row for row in rows if row["state"] == "READY" or not only_ready), key=lambda row: row["name"])


def _rows(engine: Engine, entry: Entry) -> list[dict[str, Any]]:
    if not entry.versions:
        return [{"name": entry.name, "state": "UNAVAILABLE", "reason": entry.closed_because()}]
    default = None
    with suppress(Error):
        default = engine.choose(entry.name, None).number
    state, offered = entry.contents.state, set(entry.offered())
    rows = []
    for number, version in entry.versions.items():
        reason = _unavailable_because(entry, version, version in offered)
        rows.append(
            {
                "name": entry.name,
                "version": str(number),
                "state": "UNAVAILABLE" if reason else "READY",
                "reason": reason or ("" if version.signature else _UNCHECKED),
                "default": number == default,
                "staged": number in state.staged or None,
                "rejected": state.is_rejected(number) or None,
                "resident": engine.residency.holds(version),
                "size": version.file.size,
            }
        )
    return rows


async def _check_new_files(engine: Engine, entries: dict[str, Entry]) -> None:
    """Load the versions that have never been, the smallest first. An entry that changes meanwhile is replaced."""
    in_use = engine.residency.names()
    checked: set[tuple[str, int]] = set()
    # A failure may bring an older version into a `latest` policy, hence the outer loop.
    while unchecked := [
        version
        for entry in entries.values()
        if not entry.closed_because()
        for version in entry.offered()
        if _is_unchecked(version) and version.key not in checked
    ]:
        for version in sorted(unchecked, key=lambda version: version.file.size):
            checked.add(version.key)
            if _is_unchecked(version):
                latest = await engine.checked(version, may_evict=False)
                if version.name not in in_use:
                    engine.residency.drop(latest)
                if latest is not version:
                    entries[version.name] = engine.catalog.read(version.name) or entries[version.name]


def _is_unchecked(version: Version) -> bool:
    return version.signature is None and version.problem is None


def _unavailable_because(entry: Entry, version: Version, offered: bool) -> str | None:
    if reason := entry.closed_because():
        return reason
    if version.problem:
        return str(version.problem)
    return None if offered else "it is left out by the version_policy"
