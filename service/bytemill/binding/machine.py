"""What the kernels run on: the instruction set, the threads and the float mode."""

import itertools
import math
import os
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from bytemill._native import ffi, lib
from bytemill.errors import InvalidArgument


def _descriptors() -> dict[str, Any]:
    described = itertools.takewhile(bool, map(lib.bm_describe_isa, itertools.count()))
    return {ffi.string(descriptor.name).decode(): descriptor for descriptor in described}


DESCRIPTORS = _descriptors()  # each instruction set's `bm_isa_descriptor`, by name
ISAS = tuple(DESCRIPTORS)  # a set's position is its `bm_isa`, and says nothing of its speed
LAYOUT_VERSION: int = lib.BM_LAYOUT_VERSION

_isa: str | None = None
_threads: int | None = None


def available_isas() -> list[str]:
    """The instruction sets that this CPU runs, the fastest last."""
    available = (name for number, name in enumerate(ISAS) if lib.bm_isa_is_available(number))
    return sorted(available, key=lambda name: (DESCRIPTORS[name].lanes, DESCRIPTORS[name].dot_depth))


def isa() -> str:
    """The instruction set that new layers use: `BYTEMILL_ISA`, or else the fastest."""
    return _isa or set_isa(os.environ.get("BYTEMILL_ISA", "").strip().lower() or available_isas()[-1])


def set_isa(name: str) -> str:
    """Build layers for this instruction set from now on. Existing layers keep theirs."""
    global _isa
    if name not in available_isas():
        problem = "this CPU lacks it" if name in ISAS else "there is no such instruction set"
        raise InvalidArgument(f"BYTEMILL_ISA is {name!r}, but {problem}; choose from {', '.join(available_isas())}")
    _isa = name
    return name


def native_isa() -> int:
    """`isa()` as a `bm_isa`."""
    return ISAS.index(isa())


def plain_isa() -> str:
    """`isa()` for kernels that have no use for a dot product of bytes."""
    return ISAS[int(DESCRIPTORS[isa()].base)]


def threads() -> int:
    """The compute threads: `BYTEMILL_THREADS`, or else the CPUs that this process may use."""
    if _threads:
        return _threads
    setting = os.environ.get("BYTEMILL_THREADS", "").strip()
    if setting and not setting.isdecimal():
        raise InvalidArgument(f"BYTEMILL_THREADS is {setting!r}; it must be a positive integer")
    return set_threads(int(setting) if setting else usable_cpus())


def set_threads(count: int) -> int:
    """Plan for this many compute threads from now on."""
    global _threads
    if count < 1:
        raise InvalidArgument(f"BYTEMILL_THREADS is {count}; it must be a positive integer")
    _threads = min(count, 256)
    lib.bm_set_threads(_threads)
    return _threads


def usable_cpus() -> int:
    """The smaller of the affinity mask and the cgroup CPU quota."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # A fraction of a CPU is rounded down: a thread that is throttled stalls the whole loop.
    return max(1, int(min(allowed, cpu_quota())))


def cpu_quota(mount: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> float:
    """The CPUs' worth of time that this process's cgroups allow; infinity if they set no limit."""
    quota = math.inf
    for folder in cgroup_folders("cpu", mount, membership):
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # no such file, or "max"
                limit, period = map(int, " ".join((folder / name).read_text() for name in files).split())
                if limit > 0:
                    quota = min(quota, limit / period)
    return quota


def cgroup_folders(
    controller: str, mount: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> Iterator[Path]:
    """This process's cgroup for a controller, version 1 or 2, and every parent: each may set a limit."""
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            root = mount / controller if controllers else mount
            yield from (root / group for group in (own, *own.parents))


def cpu_name() -> str:
    """The processor's model name, as the system reports it."""
    with suppress(OSError):
        if found := re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return found[1]
    return platform.machine()


class limit_threads:
    """Let native calls from this thread use at most `count` threads. A server enters this for every batch."""

    def __init__(self, count: int) -> None:
        self._count = count

    def __enter__(self) -> None:
        self._former = lib.bm_limit_threads(self._count)

    def __exit__(self, *exception: object) -> None:
        lib.bm_limit_threads(self._former)


@contextmanager
def standard_floats() -> Iterator[None]:
    """Round to nearest and keep denormals, whatever mode the caller is in: for arithmetic on constants."""
    former = lib.bm_enter_standard_floats()
    try:
        yield
    finally:
        lib.bm_leave_standard_floats(former)
