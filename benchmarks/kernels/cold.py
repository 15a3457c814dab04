"""GEMM whose weights come from memory, as on a server that takes turns among many models."""

import itertools
import math
from dataclasses import replace

from ..conditions import cache_bytes
from ..report import Table
from ..settings import Settings
from ..timing import Contender
from .cases import Case
from .race import everyone, race_suite
from .suites import gemm

CASES = [gemm(1, 2048, 1000), gemm(1, 2048, 4096), gemm(4, 2048, 2048), gemm(16, 768, 3072)]
CACHE_MULTIPLE = 3


def in_rotation(copies: list[Contender]) -> Contender:
    runs = itertools.cycle([copy.run for copy in copies])
    for copy in copies:
        copy.run()  # some peers pack at the first call
    return replace(copies[0], run=lambda: next(runs)())


def rotating_copies(case: Case, settings: Settings) -> dict[str, Contender]:
    """Give each contender so many copies of the layer that each is evicted before its next use."""
    last_cache = max(cache_bytes().values(), default=64 << 20)
    count = math.ceil(CACHE_MULTIPLE * last_cache / case.arguments["weight"].nbytes)
    lineups = [everyone(case, settings) for _ in range(count)]
    return {name: in_rotation([lineup[name] for lineup in lineups]) for name in lineups[0]}


def run(settings: Settings) -> list[Table]:
    table = race_suite("gemm_f16_cold", CASES, settings, lineup=rotating_copies)
    table.note += f" Calls rotate among weights {CACHE_MULTIPLE} times the size of the last cache."
    return [table]
