"""What was observed under load. Tallies of several threads and processes add up."""

import math
from array import array
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import partial

STAGES = ("decode", "queue", "compute", "encode")


@dataclass
class Tally:
    """Counts for the requests that were due within the recorded window."""

    latencies: "array[float]" = field(default_factory=lambda: array("d"))  # seconds, of the successes
    errors: Counter[str] = field(default_factory=Counter)  # by cause
    messages: dict[str, str] = field(default_factory=dict)  # the first of each cause
    completed: int = 0  # successes that ended within the window, whenever they were due
    late: int = 0  # requests sent late because the client itself was slow to wake
    held: int = 0  # requests sent late, or never, because every connection was in use
    versions: set[str] = field(default_factory=set)  # of the model, as the replies name them
    timed: int = 0  # successes whose reply had a Server-Timing header
    server_ms: defaultdict[str, float] = field(default_factory=partial(defaultdict, float))  # their sum, by stage
    # From a request's sending to its end. Against the fastest reply, these show whether the server makes requests wait.
    sent: int = 0
    unanswered: int = 0  # of those sent, within --timeout
    seconds_in_flight: float = 0
    fastest: float = math.inf  # of the successes, including the warm-up's, which meet the shortest queue

    def add(self, other: "Tally") -> None:
        """Fold another tally into this one."""
        self.latencies.extend(other.latencies)
        self.errors.update(other.errors)
        self.messages = other.messages | self.messages
        self.completed += other.completed
        self.late += other.late
        self.held += other.held
        self.versions |= other.versions
        self.timed += other.timed
        for stage, milliseconds in other.server_ms.items():
            self.server_ms[stage] += milliseconds
        self.sent += other.sent
        self.unanswered += other.unanswered
        self.seconds_in_flight += other.seconds_in_flight
        self.fastest = min(self.fastest, other.fastest)
