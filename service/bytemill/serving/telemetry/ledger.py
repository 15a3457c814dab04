"""Counters in memory that all workers share. Each worker writes its own section, and any can add them up.

Counting is one integer store, with no lock and no system call. A worker that replaces a dead one
carries on in its section, so totals never go down.
"""

import io
import mmap
import os
from bisect import bisect_left
from collections.abc import Sequence
from enum import IntEnum, auto
from typing import NamedTuple

from bytemill.serving.pacing import paced
from bytemill.serving.telemetry import logs

CAUSES = (
    "invalid",
    "unauthorized",
    "not_found",
    "too_large",
    "unavailable",
    "overloaded",
    "timeout",
    "client_left",
    "storage",
    "internal",
)


class Gauge(IntEnum):
    """A worker's present state."""

    PID = 0
    ROWS = auto()
    READY = auto()
    RESIDENT_BYTES = auto()
    RESIDENT_MODELS = auto()
    REQUESTS_IN_FLIGHT = auto()
    BYTES_IN_FLIGHT = auto()


class Count:
    """A running total for one version of a model. Times are in nanoseconds.

    This is not an enum, because a request looks a dozen of these up, and an enum's members are slow to reach.
    """

    SUCCESSES = 0
    SUCCESS_TIME = 1
    FAILURES = 2
    FAILURE_TIME = 3
    ITEMS = 4
    RUN_TIME = 5  # once for each batch
    DECODE_TIME = 6
    COMPUTE_TIME = 7  # once for each request in a batch
    ENCODE_TIME = 8
    REQUEST_BYTES = 9
    RESPONSE_BYTES = 10
    HITS = 11
    MISSES = 12
    LOADS = 13
    LOADS_FROM_CACHE = 14
    LOAD_FAILURES = 15
    LOAD_TIME = 16
    EVICTIONS = 17
    TOKENS = 18
    TRUNCATED_TEXTS = 19
    LAST_SUCCESS = 20  # milliseconds since 1970: the one slot that is not a total


_COUNTS = Count.LAST_SUCCESS + 1


class Histogram(NamedTuple):
    """The slots of a histogram: one for each upper bound, one for the rest, and the sum."""

    first: int
    bounds: tuple[int, ...]

    @property
    def sum_slot(self) -> int:
        """Where the observed values are added up."""
        return self.first + len(self.bounds) + 1

    def observe(self, row: memoryview, value: int) -> None:
        """Count one value."""
        first, bounds = self
        row[first + bisect_left(bounds, value)] += 1
        row[first + len(bounds) + 1] += value


_TIME_BOUNDS = (*(int(step * 10**power) for power in range(5, 10) for step in (1, 2.5, 5)), 10**10)  # 0.1 ms to 10 s
ERROR_SLOTS = {cause: _COUNTS + index for index, cause in enumerate(CAUSES)}
LATENCY = Histogram(_COUNTS + len(CAUSES), _TIME_BOUNDS)
QUEUE_TIME = Histogram(LATENCY.sum_slot + 1, _TIME_BOUNDS)
BATCH_SIZE = Histogram(QUEUE_TIME.sum_slot + 1, (1, 2, 4, 8, 16, 32, 64))
SLOTS = BATCH_SIZE.sum_slot + 1

Key = tuple[str, int]  # a model's name and version
NO_MODEL: Key = ("", 0)
_KEY_BYTES = 152
_ROW_BYTES = _KEY_BYTES + 8 * SLOTS
_GAUGE_BYTES = 8 * len(Gauge)
_FIRST_ROWS = 256  # a section doubles whenever it is full


class _Section:
    """One worker's gauges, and then its rows, each behind its key. It is a file in memory, so that it can grow."""

    def __init__(self) -> None:
        self._file = io.FileIO(os.memfd_create("bytemill-ledger"), "r+")
        self._file.truncate(_GAUGE_BYTES + _FIRST_ROWS * _ROW_BYTES)
        self._map()
        self.gauges = self._memory[:_GAUGE_BYTES].cast("q")

    def row(self, index: int) -> tuple[Key, memoryview]:
        """A row that has been added, by any process."""
        start = _GAUGE_BYTES + index * _ROW_BYTES
        if start >= len(self._memory):
            self._map()
        name, _, number = bytes(self._memory[start : start + _KEY_BYTES]).decode().rpartition("/")
        return (name, int(number)), self._memory[start + _KEY_BYTES : start + _ROW_BYTES].cast("q")

    def add_row(self, key: Key) -> memoryview:
        """Only the section's own worker may."""
        used = self.gauges[Gauge.ROWS]
        start = _GAUGE_BYTES + used * _ROW_BYTES
        if start >= len(self._memory):
            self._file.truncate(_GAUGE_BYTES + 2 * used * _ROW_BYTES)
            self._map()
        self._memory[start : start + _KEY_BYTES] = f"{key[0]}/{key[1]}".encode().ljust(_KEY_BYTES)
        self.gauges[Gauge.ROWS] = used + 1  # last, so that no reader sees a row without its key
        return self.row(used)[1]

    def _map(self) -> None:
        """Rows that were handed out keep the former mapping alive, and it shows the same pages."""
        self._memory = memoryview(mmap.mmap(self._file.fileno(), 0))


class Ledger:
    """Made before the workers fork. Each then calls `open_section` once."""

    def __init__(self, workers: int) -> None:
        self._sections = [_Section() for _ in range(workers)]
        self._every_row: dict[Key, list[memoryview]] = {}  # of all the sections, as far as `catch_up` has read them
        self._rows_read = [0] * workers
        self._could_not_grow = False
        self.open_section(0)

    def open_section(self, index: int) -> None:
        """Become the writer of one section."""
        self._section = self._sections[index]
        self.gauges = self._section.gauges
        self._rows = dict(map(self._section.row, range(self.gauges[Gauge.ROWS])))
        self.gauges[Gauge.PID] = os.getpid()
        for gauge in Gauge:
            if gauge > Gauge.READY:  # one worker's restart does not make the server unready
                self.gauges[gauge] = 0
        self.row(NO_MODEL)

    def row(self, key: Key) -> memoryview:
        """This worker's counters for a version, indexed by `Count`."""
        if (row := self._rows.get(key)) is None:
            try:
                row = self._rows[key] = self._section.add_row(key)
            except OSError as error:  # a request must not fail for the sake of its count
                if not self._could_not_grow:
                    logs.warning("new versions are counted under no name, until there is room", reason=error)
                self._could_not_grow = True
                return self._rows[NO_MODEL]
        return row

    def every_worker(self, gauge: Gauge) -> list[int]:
        """One gauge of each worker."""
        return [section.gauges[gauge] for section in self._sections]

    async def catch_up(self) -> None:
        """Find the rows that any worker has added, for `counted` and `total`."""
        for index, section in enumerate(self._sections):
            async for place in paced(range(self._rows_read[index], section.gauges[Gauge.ROWS])):
                if place == self._rows_read[index]:  # or else another caller has read it meanwhile
                    key, row = section.row(place)
                    self._every_row.setdefault(key, []).append(row)
                    self._rows_read[index] += 1

    def counted(self) -> list[Key]:
        """Every version that has counters."""
        return list(self._every_row)

    def total(self, key: Key) -> list[int]:
        """A version's counters now, over all workers."""
        return add_up([row.tolist() for row in self._every_row.get(key, ())])


def add_up(rows: Sequence[list[int]]) -> list[int]:
    """Several rows of counters as one."""
    if len(rows) < 2:
        return rows[0] if rows else [0] * SLOTS
    total = list(map(sum, zip(*rows, strict=True)))
    total[Count.LAST_SUCCESS] = max(row[Count.LAST_SUCCESS] for row in rows)
    return total
