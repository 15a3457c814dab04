"""Which text and image models are served, for the APIs whose requests name a model loosely, or not at all."""

import asyncio
import math
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, get_args
from weakref import WeakKeyDictionary

from bytemill.errors import BadField, Error
from bytemill.inputs.description import MULTIMODAL, ZERO_SHOT, Kind, Kinds, TextKind
from bytemill.serving.errors import NotFound
from bytemill.serving.pacing import ForOneTurn, paced
from bytemill.serving.repository.catalog import FRESH_SECONDS, Catalog, Entry, folder_stamp
from bytemill.serving.repository.purpose import Purpose, purpose_of
from bytemill.serving.repository.version import Version

# In a large repository the list is kept for longer, so that making it takes at most this share of the time.
_LISTING_SHARE = 0.02
_MOST_NAMED = 10

TEXT_KINDS: Kinds = (*get_args(TextKind), MULTIMODAL)


class Listed(NamedTuple):
    """One model. If it does not `serve`, a request for it is told why."""

    name: str
    kind: Kind
    source: str | None
    commit: str | None
    other_kinds: Kinds
    created: int  # seconds since 1970
    serves: bool

    def among(self, kinds: Kinds) -> list[Kind]:
        """Those of the kinds that it can answer as."""
        return [kind for kind in kinds if kind == self.kind or kind in self.other_kinds]


class Directory:
    """A list of the repository's text and image models. It is made without loading any of them.

    Of the `defaults`, the first of the right kind answers a request that names no model.
    """

    def __init__(self, catalog: Catalog, defaults: Sequence[str] = ()) -> None:
        self._defaults = list(dict.fromkeys(defaults))
        self._absent_defaults: list[str] = []
        self._chosen: dict[object, Listed] = {}  # for the requests that name no model, until the next listing
        self._resolved = ForOneTurn[str]()
        self._catalog = catalog
        self._root = str(catalog.repository.root)
        self._purposes: WeakKeyDictionary[Version, Purpose | None] = WeakKeyDictionary()
        self._entries: list[Listed] = []
        self._listed_at = self._expires = -math.inf
        self._root_stamp: object = None
        self._turn = asyncio.Lock()

    async def resolve(self, wanted: str | None, kinds: Kinds, fallback: Kinds = ()) -> str:
        """The served name for `wanted`, which may also be an `owner/name`.

        None stands for the first default of these `kinds`, or else the only model of the first kind that has any.
        The `fallback` kinds are tried in the same way after those.
        """
        if wanted and "/" not in wanted:
            return wanted
        if name := self._resolved.get(key := (wanted, kinds, fallback)):
            return name
        if self._is_fresh():
            with suppress(Error):
                if self._still_serves(chosen := self._choose(wanted, kinds, fallback)):
                    return self._resolved.keep(key, chosen.name)
        await self.entries()
        return self._choose(wanted, kinds, fallback).name

    async def not_found(self, wanted: str | None, kinds: Kinds) -> NotFound:
        """The error for a name that leads nowhere. It names the models that would do."""
        if not self._is_fresh():
            await self.entries()
        return self._not_found(wanted, kinds)

    async def entries(self) -> list[Listed]:
        """The list as it is now. Callers that wait together share one look at the repository."""
        asked_at = time.monotonic()
        async with self._turn:
            if self._listed_at < asked_at:
                began, stamp = time.monotonic(), folder_stamp(self._root)
                self._entries, self._absent_defaults = await self._list()
                self._chosen.clear()
                self._listed_at, self._root_stamp, now = began, stamp, time.monotonic()
                self._expires = now + max(FRESH_SECONDS, (now - began) / _LISTING_SHARE)
        return self._entries

    def _choose(self, wanted: str | None, kinds: Kinds, fallback: Kinds) -> Listed:
        if wanted:
            return self._only(_from_source(self._entries, wanted), wanted, (*kinds, *fallback))
        if chosen := self._chosen.get(key := (kinds, fallback)):
            return chosen
        order, places = (*kinds, *fallback), {name: place for place, name in enumerate(self._defaults)}
        ranks = {
            entry: (
                not entry.serves and entry.name not in places,  # a default that is down is never replaced by another
                not entry.among(kinds),
                places.get(entry.name, len(places)),
                order.index(fitting[0]),
            )
            for entry in self._entries
            if (fitting := entry.among(order))
        }
        found = _best(ranks)
        # Its kind is unknown, and another model's answers must not pass for its own.
        for name in self._absent_defaults:
            if not found or places[name] < places.get(found[0].name, len(places)):
                raise NotFound(f"the default model {name!r} is not being served; add it, or set model")
        chosen = self._chosen[key] = self._only(found, None, order)
        return chosen

    def _only(self, found: Sequence[Listed], wanted: str | None, kinds: Kinds) -> Listed:
        if not found:
            raise self._not_found(wanted, kinds)
        if len(found) > 1:
            which = f"came from {wanted[:200]!r}" if wanted else f"are {found[0].among(kinds)[0]}s"
            other = "" if wanted else ", or start the server with --default-model"
            raise BadField("model", f"{len(found)} models {which}; set model to one of {_names(found)}{other}")
        return found[0]

    async def _list(self) -> tuple[list[Listed], list[str]]:
        """The models, and the defaults of which nothing is known."""
        versions = []
        async for name in paced(await asyncio.to_thread(self._catalog.repository.names)):
            with suppress(Error):
                if (entry := self._catalog.glance(name)) and entry.versions:
                    default = _default_of(entry)
                    versions.append((default or entry.versions[max(entry.versions)], default is not None))
        if unknown := [version for version, _ in versions if version not in self._purposes]:
            self._purposes.update(await asyncio.to_thread(_purposes_of, unknown))
        entries = [
            Listed(version.name, *purpose, version.file.stamps[0].changed_ns // 10**9, serves)
            for version, serves in versions
            if (purpose := self._purposes.get(version))
        ]
        known = {entry.name for entry in entries} | {version.name for version, serves in versions if serves}
        return entries, [name for name in self._defaults if name not in known]

    def _still_serves(self, listed: Listed) -> bool:
        with suppress(Error):
            version = _default_of(self._catalog.entry(listed.name))
            purpose = Purpose(listed.kind, listed.source, listed.commit, listed.other_kinds)
            return version is not None and self._purposes.get(version) == purpose
        return False

    def _is_fresh(self) -> bool:
        return time.monotonic() < self._expires and folder_stamp(self._root) == self._root_stamp

    def _not_found(self, wanted: str | None, kinds: Kinds) -> NotFound:
        # After an embedder or a classifier, these go without saying.
        named = [kind for kind in dict.fromkeys(kinds) if kind not in (MULTIMODAL, ZERO_SHOT) or kinds[0] == kind]
        role = "text model" if kinds == TEXT_KINDS else " or ".join(named) or "such model"
        if fitting := [entry for entry in self._entries if entry.among(kinds) and entry.serves]:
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


def _from_source(entries: Sequence[Listed], wanted: str) -> list[Listed]:
    """The models that an `owner/name` may mean. Those that serve come before those that do not."""
    source = wanted.removeprefix("hf://").lower()  # the hub ignores case
    own_name = source.rpartition("/")[2]
    found = (entry for entry in entries if entry.source and entry.source.lower() == source)
    return _best({entry: (not entry.serves, entry.name.lower() != own_name) for entry in found})


def _best(ranks: Mapping[Listed, tuple[int, ...]]) -> list[Listed]:
    best = min(ranks.values(), default=None)
    return [entry for entry, rank in ranks.items() if rank == best]


def _names(entries: Sequence[Listed]) -> str:
    more = f" and {len(entries) - _MOST_NAMED} more" if len(entries) > _MOST_NAMED else ""
    return ", ".join(repr(entry.name) for entry in entries[:_MOST_NAMED]) + more
