"""One state of one version's files, and what loading them showed."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from bytemill.errors import Error, LimitExceeded
from bytemill.serving.errors import ModelTooLarge, StillChanging, Unavailable, Unreadable
from bytemill.serving.repository.interface import Interface
from bytemill.serving.repository.layout import ModelFile
from bytemill.serving.repository.stamps import QUIET_SECONDS, Stamp, seems_stalled, stamps_of
from bytemill.serving.telemetry.ledger import NO_MODEL, Key
from bytemill.tensors import Array, TensorSpec

_RETRY_SECONDS = 30.0
_SOON_SECONDS = 0.5
# A request waits this long for a copy to end. After that the version is passed over until it has.
_PATIENCE_SECONDS = 2 * QUIET_SECONDS
_STILL_CHANGING = "its files are still being written"


class Signature(NamedTuple):
    """A model's inputs and outputs."""

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]


@dataclass(eq=False)
class Version:
    """It outlives eviction, and is replaced when one of its files changes. Times are those of `time.monotonic`."""

    name: str
    number: int
    file: ModelFile
    uploaded: bool = False  # not yet published, and so not trusted to name other files
    known_complete: bool = False  # a server wrote its files, so there is no copy to wait for
    weights: tuple[Stamp, ...] = ()  # the files that a load has opened, beyond those that `file` guessed
    interface: Interface = field(default_factory=Interface)
    signature: Signature | None = None  # set once it has loaded, and passed its trial run
    sample_vector: Array | None = None  # an embedder's answer to a fixed input, by which versions are compared
    warning: str | None = None  # set if the trial run could show nothing
    problem: Error | None = None  # set once it has failed to load
    retry_at: float | None = None
    replaces: "Version | None" = None  # what its files held before they were overwritten in place
    read_again: Callable[[], object] = lambda: None  # tells the catalog that its reading is out of date
    seen_at: float = field(default_factory=time.monotonic)
    quiet_at: float = 0.0  # when its files will have been left alone for long enough to load
    changing_since: float | None = None

    @property
    def key(self) -> Key:
        """Its row in the ledger. An upload has none yet, or refused ones could fill the ledger with names."""
        return NO_MODEL if self.uploaded else (self.name, self.number)

    @property
    def is_broken(self) -> bool:
        """Whether its files are known not to serve. A failure to look at them shows nothing."""
        return self.problem is not None and not isinstance(self.problem, Unreadable)

    def fail(self, problem: Error) -> None:
        """Record a failure to load. One that the file's content did not cause is forgotten after a while."""
        self.problem, self.retry_at = problem, None
        if isinstance(problem, Unreadable | StillChanging):
            self.retry_at = time.monotonic() + _SOON_SECONDS
            self.read_again()
        elif isinstance(problem.__cause__, OSError | MemoryError):
            self.retry_at = time.monotonic() + _RETRY_SECONDS
        # A traceback would keep the half-loaded model alive.
        problem.__cause__ = problem.__context__ = problem.__traceback__ = None

    def forget_passing_problem(self) -> None:
        if self.retry_at is not None and self.retry_at <= time.monotonic():
            self.problem = self.retry_at = None

    def refusal(self) -> Error:
        """The answer to a request for this version, which has a problem."""
        if isinstance(self.problem, LimitExceeded):
            return ModelTooLarge(str(self.problem))
        return Unavailable(f"model {self.name!r} version {self.number} is unavailable: {self.problem}")

    def expect_quiet(self, former: "Version | None") -> None:
        """Work out when files that were just found may be loaded. `former` is what they held before."""
        age = min(stamp.age for stamp in (*self.file.stamps, *self.weights))
        if self.known_complete or age >= QUIET_SECONDS:
            return
        self.quiet_at = self.seen_at + QUIET_SECONDS - max(age, 0)
        self.changing_since = self.seen_at
        if former and not former.signature and isinstance(former.problem, StillChanging | None):
            self.changing_since = former.changing_since or self.seen_at
        if self.quiet_at > self.changing_since + _PATIENCE_SECONDS:
            self.problem, self.retry_at = StillChanging(_STILL_CHANGING), self.quiet_at

    def current_weights(self) -> tuple[Stamp, ...]:
        """The present state of the files in `weights`."""
        return stamps_of(self.file.path.parent, (stamp.name for stamp in self.weights))

    def check_unchanged(self) -> None:
        """Raise StillChanging unless its files are as they were when it was found."""
        stamps = (*self.file.stamps, *self.weights)
        if stamps_of(self.file.path.parent, (stamp.name for stamp in stamps)) != stamps:
            raise StillChanging(_STILL_CHANGING)

    def check_complete(self) -> None:
        """Raise StillChanging if its files have changed since it was found, or a copy has stalled in one of them."""
        self.check_unchanged()
        if self.signature is None:
            self._check_not_stalled((*self.file.stamps, *self.weights))

    def add_weights(self, names: Iterable[str], load_seconds: float) -> None:
        """Follow the files that a load opened. Raises StillChanging if a new one was not quiet when the load began."""
        known = {stamp.name for stamp in (*self.file.stamps, *self.weights)}
        found = stamps_of(self.file.path.parent, [name for name in dict.fromkeys(names) if name not in known])
        if any(stamp.age < load_seconds + QUIET_SECONDS for stamp in found):
            # With only their names, the catalog sees a change, and makes a new Version that waits for them.
            self.weights += tuple(Stamp(stamp.name) for stamp in found)
            raise StillChanging(_STILL_CHANGING)
        self.weights += found
        self._check_not_stalled(found)

    def _check_not_stalled(self, stamps: Iterable[Stamp]) -> None:
        for stamp in stamps:
            age = max(stamp.age, time.monotonic() - self.seen_at)
            if stamp.inode and seems_stalled(
                self.file.path.parent / stamp.name, age, may_be_sparse=self.known_complete
            ):
                raise StillChanging(_STILL_CHANGING)
