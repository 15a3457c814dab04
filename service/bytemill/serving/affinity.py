"""Keeping each worker to one group of CPUs, so that its threads hand work over within a cache or a memory node."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

Affinity = Literal["numa", "l3"]
_CPUS = Path("/sys/devices/system/cpu")


def cpu_groups(affinity: Affinity, cpus: Iterable[int] | None = None, folder: Path = _CPUS) -> list[list[int]]:
    """The CPUs that this process may use, by their NUMA node or L3 cache. Those that name none are one group."""
    groups: dict[tuple[str, ...], list[int]] = {}
    for cpu in sorted(cpus or os.sched_getaffinity(0)):
        own = folder / f"cpu{cpu}"
        names = [node.name for node in own.glob("node*")]
        if affinity == "l3":  # a socket that is split into nodes may report one cache for them all
            caches = (level.parent for level in own.glob("cache/index*/level") if level.read_text().strip() == "3")
            names += [(cache / "shared_cpu_list").read_text() for cache in caches]
        groups.setdefault(tuple(names), []).append(cpu)
    return list(groups.values())


def place_of(worker: int, workers: int, groups: list[list[int]]) -> tuple[list[int], int]:
    """A worker's CPUs, and the most threads that it may have beside the other workers there."""
    cpus = groups[worker % len(groups)]
    return cpus, max(1, len(cpus) // len(range(worker % len(groups), workers, len(groups))))
