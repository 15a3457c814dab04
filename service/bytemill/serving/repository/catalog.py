"""What this worker knows of each model: its versions, which of them work, and which one a request gets."""

import os
import reprlib
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import NamedTuple

from bytemill.errors import Error, LimitExceeded, UnsupportedModel
from bytemill.serving import logs
from bytemill.serving.errors import NotFound, Unavailable
from bytemill.serving.ledger import NO_MODEL, Key
from bytemill.serving.names import version_number
from bytemill.serving.repository.layout import Contents, ModelFile, Repository
from bytemill.serving.repository.triton_config import VersionPolicy
from bytemill.tensors import TensorSpec

# A change that the management routes make shows in one stat of the model's folder, on the next request.
# Edits by hand may not, so the folder is also read again at this age.
FRESH_SECONDS = 1.0
_RETRY_SECONDS = 30.0
UNLOADED = "it was unloaded; load it again to serve it"


class Signature(NamedTuple):
    """A model's inputs and outputs."""

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]


@dataclass(eq=False)
class Version:
    """One state of one version's files, and what loading them showed. It outlives eviction."""

    name: str
    number: int
    file: ModelFile
    uploaded: bool = False  # not yet published, and so not trusted to name other files
    signature: Signature | None = None  # set once it has loaded
    problem: Error | None = None  # set once it has failed to
    retry_at: float | None = None
    replaces: "Version | None" = None  # what its files held before they were overwritten in place

    @property
    def key(self) -> Key:
        """Its row in the ledger. An upload has none yet, or refused ones could fill the ledger with names."""
        return NO_MODEL if self.uploaded else (self.name, self.number)

    def fail(self, problem: Error) -> None:
        """Record a failure to load. One that the machine caused, not the file, is forgotten after a while."""
        self.problem = problem
        passing = isinstance(problem.__cause__, OSError | MemoryError)
        self.retry_at = time.monotonic() + _RETRY_SECONDS if passing else None
        # A traceback would keep the half-loaded model alive.
        problem.__cause__ = problem.__context__ = problem.__traceback__ = None

    def refusal(self) -> Error:
        """The answer to a request for this version, which has a problem."""
        if isinstance(self.problem, LimitExceeded):
            return LimitExceeded(str(self.problem))
        return Unavailable(f"model {self.name!r} version {self.number} is unavailable: {self.problem}")


class Entry:
    """One model, as last read from the repository."""

    def __init__(self, name: str, location: Path, contents: Contents, known: dict[int, Version]) -> None:
        self.name = name
        self.location = location
        self.contents = contents
        self.policy: VersionPolicy = contents.state.policy or contents.config.policy
        self.versions = {number: self._version(number, known.get(number)) for number in sorted(contents.files)}
        self._by_preference = sorted(self.versions.values(), key=self._rank, reverse=True)

    def offered(self) -> Iterator[Version]:
        """The versions that requests may name, broken ones included, the preferred default first."""
        working = 0
        for version in self._by_preference:
            listed = self.policy.specific is None or version.number in self.policy.specific
            if (listed and working != self.policy.latest) or version.number == self.contents.state.rollback_to:
                yield version
                working += version.problem is None and working != self.policy.latest

    def working(self) -> list[Version]:
        """The offered versions that are not known to be broken, by number."""
        working = [] if self.closed_because() else [version for version in self.offered() if version.problem is None]
        return sorted(working, key=lambda version: version.number)

    def candidates(self, asked: str | None) -> Iterator[Version]:
        """The versions that could answer a request, the preferred first."""
        if reason := self.closed_because():
            raise Unavailable(f"model {self.name!r} is unavailable: {reason}")
        versions = self.offered() if asked is None else [self.find(asked)]
        for version in versions:
            if asked is not None and version not in self.offered():
                raise NotFound(f"version {asked} of model {self.name!r} is left out by its version_policy")
            yield version
            if version.replaces:
                yield version.replaces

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

    def _rank(self, version: Version) -> tuple[bool, int]:
        """Highest first, except that the versions which a rollback stepped back from come last."""
        state = self.contents.state
        set_aside = state.rollback_to is not None and state.rollback_to < version.number <= state.rollback_from
        return (False, -version.number) if set_aside else (True, version.number)

    def _version(self, number: int, known: Version | None) -> Version:
        file = self.contents.files[number]
        if known and known.file == file:
            if known.retry_at is not None and known.retry_at < time.monotonic():
                known.problem = known.retry_at = None
            return known
        previous = known and (known if known.signature else known.replaces)
        problem = UnsupportedModel(file.problem) if file.problem else None
        return Version(self.name, number, file, problem=problem, replaces=previous)


class _Reading(NamedTuple):
    entry: Entry
    watched: list[str]
    stamps: list[tuple[int, int] | None]
    expires: float


class Catalog:
    """Entries by name, read when first asked for and kept in step with the repository.

    `retire` is called with each version that has been deleted, replaced or unloaded.
    """

    def __init__(self, repository: Repository, retire: Callable[[Version], None]) -> None:
        self.repository = repository
        self._retire = retire
        self._readings: dict[str, _Reading] = {}
        self._arrivals: set[Version] = set()

    def entry(self, name: str) -> Entry:
        """The model of this name, as current as the last answer of any management route."""
        reading = self._readings.get(name)
        if reading and time.monotonic() < reading.expires and list(map(_stamp, reading.watched)) == reading.stamps:
            return reading.entry
        if entry := self.read(name):
            return entry
        raise NotFound(f"there is no model {name[:200]!r}; POST /v2/repository/index lists the models")

    @contextmanager
    def expecting(self, upload: Version) -> Iterator[None]:
        """While a loaded upload is published: the first reading to find its file takes it, with no second load."""
        self._arrivals.add(upload)
        try:
            yield
            self.read(upload.name)
        finally:
            self._arrivals.remove(upload)

    def read(self, name: str) -> Entry | None:
        """Read a model's folder now."""
        reading = self._readings.pop(name, None)
        former = reading.entry if reading else None
        entry = None
        if location := self.repository.locate(name):
            watched = sorted({str(location), str(self.repository.state_file(name, location).parent)})
            stamps = list(map(_stamp, watched))  # before the contents, so that no change can fall between the two
            contents = self.repository.read(name, location)
            known = _still_meant(former, contents) if former else {}
            for arrival, (number, file) in product(self._arrivals, contents.files.items()):
                if arrival.uploaded and arrival.name == name and arrival.file.is_moved_to(file):
                    arrival.number, arrival.file, arrival.uploaded = number, file, False
                    known[number] = arrival
            if contents.files or contents.problem:
                entry = Entry(name, location, contents, known)
                self._readings[name] = _Reading(entry, watched, stamps, time.monotonic() + FRESH_SECONDS)
                _log_configuration(former, entry)
        kept = _every_version(entry) if entry and not entry.closed_because() else set()
        for version in _every_version(former) - kept:
            self._retire(version)
        return entry


def _still_meant(former: Entry, contents: Contents) -> dict[int, Version]:
    """The versions to carry over. Those of a deleted model must not stand in for its namesake's."""
    same_model = contents.state.identity == former.contents.state.identity
    return {
        number: old for number, old in former.versions.items() if same_model or old.file == contents.files.get(number)
    }


def _every_version(entry: Entry | None) -> set[Version]:
    versions = entry.versions.values() if entry else ()
    return {*versions, *(version.replaces for version in versions if version.replaces)}


def _log_configuration(former: Entry | None, entry: Entry) -> None:
    config, problem = entry.contents.config, entry.contents.problem
    if config.ignored_keys and (former is None or former.contents.config != config):
        logs.warning("config.pbtxt keys ignored", model=entry.name, keys=config.ignored_keys)
    if problem and (former is None or former.contents.problem != problem):
        logs.warning("model unavailable", model=entry.name, reason=problem)


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)  # noqa: PTH116  (once a request, and Path.stat takes twice as long)
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns
