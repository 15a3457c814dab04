"""What a load test sends, and how hard."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    """One request, encoded once and sent again and again."""

    url: str
    headers: Mapping[bytes, bytes]
    body: bytes
    timeout: float


@dataclass(frozen=True)
class Level:
    """A steady load: `connections` callers back to back or, with a `rate`, that many arrivals a second."""

    connections: int
    rate: float | None = None

    def __str__(self) -> str:
        return f"concurrency {self.connections}" if self.rate is None else f"{self.rate:g} requests/s"


@dataclass(frozen=True)
class Period:
    """Seconds of load: first unrecorded, then recorded."""

    warmup: float
    duration: float
