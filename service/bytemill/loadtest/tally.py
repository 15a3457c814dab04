"""What was observed under load. Tallies of several threads and processes add up."""

from array import array
from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Tally:
    """Counts for the requests that were due within the recorded window."""

    latencies: "array[float]" = field(default_factory=lambda: array("d"))  # seconds, of the successes
    errors: Counter[str] = field(default_factory=Counter)  # by cause
    messages: dict[str, str] = field(default_factory=dict)  # the first of each cause
    completed: int = 0  # successes that ended within the window, whenever they were due
    late: int = 0  # requests sent late because the client itself was slow to wake
    held: int = 0  # requests sent late, or never, because every connection was in use

    def add(self, other: "Tally") -> None:
        """Fold another tally into this one."""
        self.latencies.extend(other.latencies)
        self.errors.update(other.errors)
        self.messages = other.messages | self.messages
        self.completed += other.completed
        self.late += other.late
        self.held += other.held
