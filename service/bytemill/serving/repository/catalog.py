"""What this worker knows of each model: its versions, which of them work, and which one a request gets."""

import os
import reprlib
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import product
from pathlib import Path

from cachetools import TTLCache

from bytemill.errors import Error, UnsupportedModel
from bytemill.serving.errors import NotFound, Unavailable, Unreadable
from bytemill.serving.names import version_number
from bytemill.serving.repository.layout import Contents, Repository
from bytemill.serving.repository.triton_config import VersionPolicy
from bytemill.serving.repository.version import Version
from bytemill.serving.telemetry import logs

# A change that the management routes make shows in one stat of the model's folder, on the next request.
# Edits by hand may not, so the folder is also read again at this age.
FRESH_SECONDS = 1.0
# A model that has just changed is likely to change again, as a copy goes on.
_CHANGING_SECONDS, _MOST_CHANGING = 60, 100
UNLOADED = "it was unloaded; load it again to serve it"


class Entry:
    """One model, as last read from the repository."""

    def __init__(self, name: str, location: Path, contents: Contents, versions: dict[int, Version]) -> None:
        self.name = name
        self.location = location
        self.contents = contents
        self.versions = versions  # in order of their numbers
        state, config = contents.state, contents.config
        self.policy: VersionPolicy = state.policy or config.policy
        self.interface = config.interface.overridden_by(state.interface) if state.interface else config.interface
        self._by_preference = [versions[number] for number in state.by_preference(versions)]
        # For the catalog: the folders that show a change, their stamps, and when it is to be read again regardless.
        self.watched: list[str] = []
        self.stamps: list[tuple[int, int] | None] = []
        self.expires = time.monotonic() + FRESH_SECONDS
        self.is_stale = False  # the disk has failed since

    def defaults(self) -> Iterator[Version]:
        """The versions that could answer a request that names none, broken ones included, the preferred first."""
        working = 0
        for version in self._by_preference:
            allowed = self.policy.lists(version.number) and working != self.policy.latest
            if allowed or version.number == self.contents.state.rollback_to:
                yield version
                working += not version.is_broken and working != self.policy.latest

    def offered(self) -> Iterator[Version]:
        """The versions that requests may name, broken ones included."""
        yield from self.defaults()
        yield from (version for version in self.staged() if self.policy.lists(version.number))

    def staged(self) -> list[Version]:
        """The versions that wait for a promotion, by number."""
        return [self.versions[number] for number in sorted(self.contents.state.staged) if number in self.versions]

    def working(self) -> list[Version]:
        """The offered versions that are not known to be broken, by number."""
        working = [] if self.closed_because() else [version for version in self.offered() if not version.is_broken]
        return sorted(working, key=lambda version: version.number)

    def candidates(self, asked: str | None) -> Iterator[Version]:
        """The versions that could answer a request, the preferred first."""
        if reason := self.closed_because():
            raise Unavailable(f"model {self.name!r} is unavailable: {reason}")
        versions = self.defaults() if asked is None else [self.find(asked)]
        for version in versions:
            if asked is not None and version not in self.offered():
                raise NotFound(f"version {asked} of model {self.name!r} is left out by its version_policy")
            yield version
            if version.replaces:
                yield version.replaces

    def no_default(self) -> Error:
        """The answer to a request for which there are no candidates."""
        if self._by_preference:
            return NotFound(f"the version_policy of model {self.name!r} matches no version")
        return NotFound(f"model {self.name!r} has only staged versions; ask for one by number, or promote it")

    def find(self, asked: str) -> Version:
        """The version that a URL names, offered or not."""
        if version := self.versions.get(version_number(asked) or 0):
            return version
        present = ", ".join(map(str, list(self.versions)[-20:]))
        raise NotFound(f"model {self.name!r} has no version {reprlib.repr(asked)}; it has {present}")

    def closed_because(self) -> str | None:
        """Why no version is served, whatever their files hold."""
        return self.contents.problem or (UNLOADED if self.contents.state.unloaded else None)

    def is_announced(self, version: Version) -> bool:
        """Whether some worker has told a client that this version serves."""
        return version.number <= self.contents.state.last_version and version.replaces is None


class Catalog:
    """Entries by name, read when first asked for and kept in step with the repository.

    `retire` is called with each version that has been deleted, replaced or unloaded. While the disk cannot be read,
    a model stays as it was last seen, and one that was never seen raises Unreadable.
    """

    def __init__(self, repository: Repository, retire: Callable[[Version], None]) -> None:
        self.repository = repository
        self.changing: TTLCache[str, None] = TTLCache(_MOST_CHANGING, _CHANGING_SECONDS)  # the models that just did
        self._retire = retire
        self._entries: dict[str, Entry] = {}
        self._arrivals: set[Version] = set()

    def entry(self, name: str) -> Entry:
        """The model of this name, as current as the last answer of any management route."""
        entry = self._entries.get(name)
        if entry and time.monotonic() < entry.expires and list(map(folder_stamp, entry.watched)) == entry.stamps:
            return entry
        if entry := self.read(name):
            return entry
        raise NotFound(f"there is no model {name[:200]!r}; POST /v2/repository/index lists the models")

    def seems_unchanged(self, name: str) -> bool:
        """A quick look, which misses only changes within a version's folder and to files that are edited in place."""
        entry = self._entries.get(name)
        return entry is not None and list(map(folder_stamp, entry.watched)) == entry.stamps

    def glance(self, name: str) -> Entry | None:
        """The last reading if it `seems_unchanged`, or else a new one. For a report that covers every model."""
        return self._entries[name] if self.seems_unchanged(name) else self.read(name)

    @contextmanager
    def expecting(self, upload: Version) -> Iterator[None]:
        """While a loaded upload is published: the first reading to find its file takes it, with no second load."""
        self._arrivals.add(upload)
        try:
            yield
            self.refresh(upload.name)
        finally:
            self._arrivals.remove(upload)

    def refresh(self, name: str) -> None:
        """Read a model's folder after a change to it. The change stands even if the disk cannot be read just now."""
        try:
            self.read(name)
        except Unreadable:
            self._expire(name)

    def read(self, name: str) -> Entry | None:
        """Read a model's folder now."""
        former = self._entries.get(name)
        try:
            entry = self._read(name, former)
        except Unreadable as error:
            if former is None:
                raise
            if not former.is_stale:
                logs.warning("serving the model as it was last read", model=name, reason=error)
            for version in former.versions.values():
                version.forget_passing_problem()
            former.is_stale, former.expires = True, time.monotonic() + FRESH_SECONDS
            return former
        if entry:
            self._entries[name] = entry
            _log_configuration(former, entry)
        else:
            self._entries.pop(name, None)
        before, now = _every_version(former), _every_version(entry)
        if former and before != now:
            self.changing[name] = None
        for version in before if entry is None or entry.closed_because() else before - now:
            self._retire(version)
        return entry

    def _read(self, name: str, former: Entry | None) -> Entry | None:
        if not (location := self.repository.locate(name)):
            return None
        watched = sorted({str(location), str(self.repository.state_file(name, location).parent)})
        stamps = list(map(folder_stamp, watched))  # before the contents, so that no change can fall between the two
        contents = self.repository.read(name, location)
        if not contents.files and not contents.problem:
            return None
        known = _still_meant(former, contents) if former else {}
        for arrival, (number, file) in product(self._arrivals, contents.files.items()):
            if arrival.uploaded and arrival.name == name and arrival.file.is_moved_to(file):
                arrival.number, arrival.file, arrival.uploaded = number, file, False
                known[number] = arrival
        versions = {n: self._version(name, location, contents, n, known.get(n)) for n in sorted(contents.files)}
        entry = Entry(name, location, contents, versions)
        for version in _every_version(entry):
            version.interface, version.read_again = entry.interface, partial(self._expire, name)
        entry.watched, entry.stamps = watched, stamps
        entry.expires = min([entry.expires, *(version.retry_at for version in versions.values() if version.retry_at)])
        return entry

    def _version(self, name: str, location: Path, contents: Contents, number: int, known: Version | None) -> Version:
        file = contents.files[number]
        weights = known.current_weights() if known else ()
        if known and known.file.is_unchanged_in(file) and weights == known.weights:
            known.file = file
            known.forget_passing_problem()
            return known
        previous = known and (known if known.signature else known.replaces)
        version = Version(name, number, file, weights=weights, replaces=previous)
        if file.problem:
            version.problem = UnsupportedModel(file.problem)
            return version
        # An upload's file is finished before the state that counts its number is written.
        changed_ns = max(stamp.changed_ns for stamp in (*file.stamps, *weights))
        was_uploaded = number <= contents.state.last_version and changed_ns <= contents.state_changed_ns
        version.known_complete = was_uploaded or location.parent == self.repository.examples
        version.expect_quiet(known)
        return version

    def _expire(self, name: str) -> None:
        if entry := self._entries.get(name):
            entry.expires = 0


def _still_meant(former: Entry, contents: Contents) -> dict[int, Version]:
    """The versions to carry over. Those of a deleted model must not stand in for its namesake's."""
    if contents.state.identity == former.contents.state.identity:
        return dict(former.versions)
    files = contents.files
    return {n: old for n, old in former.versions.items() if n in files and old.file.is_unchanged_in(files[n])}


def _every_version(entry: Entry | None) -> set[Version]:
    versions = entry.versions.values() if entry else ()
    return {*versions, *(version.replaces for version in versions if version.replaces)}


def _log_configuration(former: Entry | None, entry: Entry) -> None:
    now, before = entry.contents, former.contents if former else Contents({})
    if now.config.ignored_keys and now.config != before.config:
        logs.warning("config.pbtxt keys ignored", model=entry.name, keys=now.config.ignored_keys)
    if now.problem and now.problem != before.problem:
        logs.warning("model unavailable", model=entry.name, reason=now.problem)


def folder_stamp(path: str) -> tuple[int, int] | None:
    """It changes when an entry of the folder is added, removed or renamed."""
    try:
        status = os.stat(path)  # noqa: PTH116  (once a request, and Path.stat takes twice as long)
    except OSError:
        return None  # differs from any stamp, so the folder is read, and that tells absent from unreadable
    return status.st_ino, status.st_mtime_ns
