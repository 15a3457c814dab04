"""Which text models are served, for the APIs whose requests name a model loosely, or not at all."""

import asyncio
import math
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple
from weakref import WeakKeyDictionary

from bytemill.errors import Error
from bytemill.inputs.description import Kind
from bytemill.serving.errors import BadField, NotFound
from bytemill.serving.pacing import paced
from bytemill.serving.repository.catalog import FRESH_SECONDS, Catalog, Entry
from bytemill.serving.repository.purpose import Purpose, purpose_of
from bytemill.serving.repository.version import Version

# In a large repository the list is kept for longer, so that making it takes at most this share of the time.
_LISTING_SHARE = 0.02
_MOST_NAMED = 10

ANY_KIND: tuple[Kind, ...] = ("embedder", "reranker", "classifier")


class TextEntry(NamedTuple):
    """One text model. If it does not `serve`, a request for it is told why."""

    name: str
    kind: Kind
    source: str | None
    created: int  # seconds since 1970
    serves: bool


class Directory:
    """A list of the repository's text models. It is made without loading any of them."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._root = str(catalog.repository.root)
        self._purposes: WeakKeyDictionary[Version, Purpose | None] = WeakKeyDictionary()
        self._entries: list[TextEntry] = []
        self._listed_at = self._expires = -math.inf
        self._root_changed_ns = 0
        self._turn = asyncio.Lock()

    async def resolve(self, wanted: str | None, kinds: Sequence[Kind]) -> str:
        """The served name for `wanted`, which may also be an `owner/name`.

        None stands for the only model of the first of `kinds` that has any.
        """
        if wanted and "/" not in wanted:
            return wanted
        is_fresh = time.monotonic() < self._expires and self._root_stamp() == self._root_changed_ns
        found = _matches(self._entries, wanted, kinds) if is_fresh else []
        if len(found) != 1 or not self._still_serves(found[0]):
            found = _matches(await self.entries(), wanted, kinds)
        if not found:
            raise self._not_found(wanted, kinds)
        if len(found) > 1:
            which = f"came from {wanted[:200]!r}" if wanted else f"are {found[0].kind}s"
            raise BadField("model", f"{len(found)} models {which}; set model to one of {_names(found)}")
        return found[0].name

    async def not_found(self, wanted: str | None, kinds: Sequence[Kind]) -> NotFound:
        """The error for a name that leads nowhere. It names the models that would do."""
        if time.monotonic() >= self._expires or self._root_stamp() != self._root_changed_ns:
            await self.entries()
        return self._not_found(wanted, kinds)

    async def entries(self) -> list[TextEntry]:
        """The list as it is now. Callers that wait together share one look at the repository."""
        asked_at = time.monotonic()
        async with self._turn:
            if self._listed_at < asked_at:
                began, stamp = time.monotonic(), self._root_stamp()
                self._entries = await self._list()
                self._listed_at, self._root_changed_ns, now = began, stamp, time.monotonic()
                self._expires = now + max(FRESH_SECONDS, (now - began) / _LISTING_SHARE)
        return self._entries

    async def _list(self) -> list[TextEntry]:
        versions = []
        async for name in paced(await asyncio.to_thread(self._catalog.repository.names)):
            with suppress(Error):
                if (entry := self._catalog.glance(name)) and entry.versions:
                    default = _default_of(entry)
                    versions.append((default or entry.versions[max(entry.versions)], default is not None))
        if unknown := [version for version, _ in versions if version not in self._purposes]:
            self._purposes.update(await asyncio.to_thread(_purposes_of, unknown))
        return [
            TextEntry(version.name, *purpose, version.file.stamps[0].changed_ns // 10**9, serves)
            for version, serves in versions
            if (purpose := self._purposes.get(version))
        ]

    def _still_serves(self, listed: TextEntry) -> bool:
        with suppress(Error):
            version = _default_of(self._catalog.entry(listed.name))
            return version is not None and self._purposes.get(version) == (listed.kind, listed.source)
        return False

    def _root_stamp(self) -> int:
        """It changes when a model is added or removed."""
        try:
            return os.stat(self._root).st_mtime_ns  # noqa: PTH116  (once a request, and Path.stat is slower)
        except OSError:
            return 0

    def _not_found(self, wanted: str | None, kinds: Sequence[Kind]) -> NotFound:
        role = "text model" if kinds == ANY_KIND else " or ".join(kinds)
        if fitting := [entry for entry in self._entries if entry.kind in kinds and entry.serves]:
            remedy = f"set model to one of {_names(fitting)}"
        else:
            remedy = f"this server has no {role}; add one with `bytemill push`"
        return NotFound(f"there is no model {wanted[:200]!r}; {remedy}" if wanted else remedy)


def _default_of(entry: Entry) -> Version | None:
    working = (version for version in entry.defaults() if not version.is_broken)
    return None if entry.closed_because() else next(working, None)


def _purposes_of(versions: Sequence[Version]) -> dict[Version, Purpose | None]:
    purposes = {}
    for version in versions:
        with suppress(OSError):  # it is looked at again next time
            purposes[version] = None if version.file.problem else purpose_of(version.file)
    return purposes


def _matches(entries: Sequence[TextEntry], wanted: str | None, kinds: Sequence[Kind]) -> list[TextEntry]:
    """The models that a request may mean. Those that serve come before those that do not."""
    if wanted:
        source = wanted.removeprefix("hf://").lower()  # the hub ignores case
        found = [entry for entry in entries if entry.source and entry.source.lower() == source]
        own_name = source.rpartition("/")[2]
        ranks = [(not entry.serves, int(entry.name.lower() != own_name)) for entry in found]
    else:
        found = [entry for entry in entries if entry.kind in kinds]
        ranks = [(not entry.serves, kinds.index(entry.kind)) for entry in found]
    best = min(ranks, default=None)
    return [entry for entry, rank in zip(found, ranks, strict=True) if rank == best]


def _names(entries: Sequence[TextEntry]) -> str:
    more = f" and {len(entries) - _MOST_NAMED} more" if len(entries) > _MOST_NAMED else ""
    return ", ".join(repr(entry.name) for entry in entries[:_MOST_NAMED]) + more
