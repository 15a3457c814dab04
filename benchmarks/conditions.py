"""What the figures were measured on, and with which command."""

import importlib.metadata
import os
import platform
import re
import shlex
import subprocess
import sys
from pathlib import Path

from bytemill.binding import machine

from .settings import PEERS, Settings


def cache_bytes() -> dict[int, int]:
    """The size of each level of data cache that the first CPU sees."""
    return {
        int((cache / "level").read_text()): 1024 * int((cache / "size").read_text().strip("K\n"))
        for cache in sorted(Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"))
        if (cache / "type").read_text().strip() != "Instruction"
    }


def hardware(settings: Settings) -> str:
    about = Path("/proc/cpuinfo").read_text()
    # Cloud machines give one name to several generations.
    generation = re.search(r"cpu family\s*: (\d+)\nmodel\s*: (\d+)", about)
    name = machine.cpu_name() + (f" (family {generation[1]}, model {generation[2]})" if generation else "")
    cpus = f"{len(settings.cpus)} {'virtual ' * ('hypervisor' in about)}CPU{'s' * (len(settings.cpus) > 1)}"
    return ", ".join([name, cpus, *(f"L{level} {size // 1024} KiB" for level, size in cache_bytes().items())])


def software(settings: Settings) -> str:
    packages = dict.fromkeys(["bytemill", *(PEERS[name].package for name in settings.peers)])
    versions = [f"{name} {importlib.metadata.version(name)}" for name in packages]
    compiler = subprocess.check_output([*os.environ.get("CC", "cc").split(), "--version"], text=True).splitlines()[0]
    return ", ".join([*versions, f"Python {platform.python_version()}", compiler])


def describe(settings: Settings) -> str:
    return (
        f"- Hardware: {hardware(settings)}\n"
        f"- Software: {software(settings)}\n"
        f"- Run: `{shlex.join(['python', '-m', 'benchmarks', *sys.argv[1:]])}`, on {machine.isa()}, "
        f"threads: {settings.threads}\n"
    )
