"""Everything that an operator can set. Sizes are in bytes and times in seconds."""

from dataclasses import dataclass, field
from pathlib import Path

import platformdirs

from bytemill.binding.machine import usable_cpus
from bytemill.errors import LimitExceeded
from bytemill.inputs.image_settings import DEFAULT_MAX_PIXELS
from bytemill.runtime import Cost
from bytemill.serving.memory import memory_limit

KIB, MIB, GIB = 2**10, 2**20, 2**30
ALL_MODELS = "all"


def default_request_memory(workers: int = 1) -> int:
    """What each worker's running requests may take, unless the operator says."""
    return min(memory_limit() // 8 // workers, GIB)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """One server's settings. `threads`, `memory_budget` and the `max_queue` limits are totals over its workers."""

    repository: Path
    model_name: str | None = None
    examples: bool = False
    host: str = "127.0.0.1"
    port: int = 8000
    grpc_port: int | None = None
    cors_origin: tuple[str, ...] = ()
    workers: int = 1
    threads: int = field(default_factory=usable_cpus)
    cache_dir: Path = field(default_factory=lambda: platformdirs.user_cache_path("bytemill"))
    cache_size: int = 4 * GIB
    memory_budget: int = field(default_factory=lambda: memory_limit() // 2)
    preload: tuple[str, ...] = ()
    pin: tuple[str, ...] = ()
    max_request_size: int = 64 * MIB
    max_model_size: int = 2 * GIB
    max_request_memory: int = field(default_factory=default_request_memory)
    max_request_work: float = 1e12
    max_texts: int = 2048
    max_image_pixels: int = DEFAULT_MAX_PIXELS
    max_queue: int = 1024
    max_queue_size: int = field(default_factory=lambda: min(memory_limit() // 8, 512 * MIB))
    stall_timeout: float = 30
    keep_alive: int = 120
    drain_delay: float = 0
    drain_timeout: float = 25
    admin_token: str | None = field(default=None, repr=False)
    api_key: str | None = field(default=None, repr=False)
    access_log: bool = False

    def per_worker(self, total: int) -> int:
        """One worker's share of a total."""
        return max(1, total // self.workers)

    def check_cost(self, cost: Cost) -> None:
        """Refuse a run that is past the limits on one request."""
        if cost.memory_bytes > self.max_request_memory:
            raise LimitExceeded(
                f"the request would need {format_size(cost.memory_bytes)} of memory, but --max-request-memory is "
                f"{format_size(self.max_request_memory)}; send smaller inputs"
            )
        if cost.work > self.max_request_work:
            raise LimitExceeded(
                f"the request would take {cost.work:.3g} operations, but --max-request-work is "
                f"{self.max_request_work:.3g}; send smaller inputs"
            )


def format_size(size: float) -> str:
    """A byte count for a message, such as `1.5MiB`."""
    for unit, scale in (("GiB", GIB), ("MiB", MIB), ("KiB", KIB)):
        if size >= scale:
            return f"{round(size / scale, 2):g}{unit}"
    return f"{size} bytes"
