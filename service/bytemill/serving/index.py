"""The repository index: every version, whether it serves, and if not, why."""

import asyncio
from contextlib import suppress
from typing import Any

from bytemill.errors import Error, InvalidArgument
from bytemill.serving.engine import Engine
from bytemill.serving.names import check_name
from bytemill.serving.repository.catalog import Entry, Version
from bytemill.serving.repository.layout import version_folders

# Only a load shows that a file works. One call spends this long on files never loaded, and the next carries on.
_CHECK_SECONDS = 3
_UNCHECKED = "not checked yet: it loads on first use"


async def read_entries(engine: Engine) -> list[Entry]:
    """Every model in the repository, read now."""
    entries = []
    for name in await asyncio.to_thread(engine.catalog.repository.names):
        if entry := engine.catalog.read(name):
            entries.append(entry)
        await asyncio.sleep(0)
    return entries


async def build_index(engine: Engine) -> list[dict[str, Any]]:
    """A row for each version, by name and number."""
    entries = await read_entries(engine)
    with suppress(TimeoutError):
        async with asyncio.timeout(_CHECK_SECONDS):
            await _check_new_files(engine, entries)
    rows = await asyncio.to_thread(_misnamed, engine)
    for entry in entries:
        default = None
        with suppress(Error):
            default = engine.choose(entry.name, None).number
        offered = set(entry.offered())
        for version in entry.versions.values():
            reason = _unavailable_because(entry, version, version in offered)
            rows.append(
                {
                    "name": entry.name,
                    "version": str(version.number),
                    "state": "UNAVAILABLE" if reason else "READY",
                    "reason": reason or ("" if version.signature else _UNCHECKED),
                    "default": version.number == default,
                    "resident": engine.residency.holds(version),
                    "size": version.file.size,
                }
            )
        if not entry.versions:
            rows.append({"name": entry.name, "state": "UNAVAILABLE", "reason": entry.closed_because()})
        await asyncio.sleep(0)
    return sorted(rows, key=lambda row: row["name"])


async def _check_new_files(engine: Engine, entries: list[Entry]) -> None:
    open_entries = [entry for entry in entries if not entry.closed_because()]
    # A failure may bring an older version into a `latest` policy, hence the outer loop.
    while unchecked := [version for entry in open_entries for version in entry.offered() if _is_unchecked(version)]:
        for version in sorted(unchecked, key=lambda version: version.file.size):
            if _is_unchecked(version):
                in_use = version.name in engine.residency.names()
                await engine.check(version)
                if not in_use:
                    engine.residency.drop(version)


def _is_unchecked(version: Version) -> bool:
    return version.signature is None and version.problem is None


def _unavailable_because(entry: Entry, version: Version, offered: bool) -> str | None:
    if reason := entry.closed_because():
        return reason
    if version.problem:
        return str(version.problem)
    return None if offered else "it is left out by the version_policy"


def _misnamed(engine: Engine) -> list[dict[str, Any]]:
    """Rows for the folders that hold versions, but whose names no URL may carry."""
    repository = engine.catalog.repository
    rows = []
    for name in repository.names():
        try:
            check_name(name)
        except InvalidArgument as error:
            printable = name.encode(errors="replace").decode()
            for number in version_folders(repository.root / name):
                rows.append({"name": printable, "version": str(number), "state": "UNAVAILABLE", "reason": str(error)})
    return rows
