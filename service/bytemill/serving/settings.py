"""Everything that an operator can set. Sizes are in bytes and times in seconds."""

from dataclasses import dataclass, field
from pathlib import Path

KIB, MIB, GIB = 2**10, 2**20, 2**30
ALL_MODELS = "all"


@dataclass(frozen=True, kw_only=True)
class Settings:
    """One server's settings. `threads`, `memory_budget` and the `max_queue` limits are totals over its workers."""

    repository: Path
    model_name: str | None
    examples: bool
    host: str
    port: int
    workers: int
    threads: int
    cache_dir: Path
    cache_size: int
    memory_budget: int
    preload: tuple[str, ...]
    pin: tuple[str, ...]
    max_request_size: int
    max_model_size: int
    max_request_memory: int
    max_request_work: float
    max_queue: int
    max_queue_size: int
    stall_timeout: float
    keep_alive: int
    drain_delay: float
    drain_timeout: float
    admin_token: str | None = field(repr=False)
    api_key: str | None = field(repr=False)
    access_log: bool

    def per_worker(self, total: int) -> int:
        """One worker's share of a total."""
        return max(1, total // self.workers)


def format_size(size: float) -> str:
    """A byte count for a message, such as `1.5MiB`."""
    for unit, scale in (("GiB", GIB), ("MiB", MIB), ("KiB", KIB)):
        if size >= scale:
            return f"{round(size / scale, 2):g}{unit}"
    return f"{size} bytes"
