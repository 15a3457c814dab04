"""The time from plain weights to a layer that is ready to run."""

from dataclasses import replace

import numpy as np

from ..report import Table, figure, with_progress
from ..settings import Settings
from ..timing import Contender, interleave
from .cases import Case
from .race import OURS, speed_ratio
from .suites import conv, depthwise, gemm, grouped
from .sweep import linear

CASES = {
    "stem 3>64 k7": conv("", 8, 3, 64, 7),
    "dense 64>64 k3": conv("", 8, 64, 64, 3),
    "dense 512>512 k3": conv("", 8, 512, 512, 3),
    "dense 2048>512 k1": conv("", 8, 2048, 512, 1),
    "32 groups of 4, k3": grouped("", 8, 32, 4),
    "32 groups of 32, k3": grouped("", 8, 32, 32),
    "depthwise 576 k3": depthwise("", 8, 576, 3),
    "int8 2048x1000": linear(1, 2048, 1000),
    "float16 512x512": gemm(1, 512, 512),
    "float16 2048x1000": gemm(1, 2048, 1000),
}


def packers(case: Case, settings: Settings) -> dict[str, Contender]:
    contenders = {OURS: Contender(case.layer, lambda layer: layer.unpack())}
    if "fbgemm" in settings.peers:
        from ..peers.pytorch import fbgemm_packer

        contenders["fbgemm"] = fbgemm_packer(case)
    return contenders


def run(settings: Settings) -> list[Table]:
    table = Table("packing", "Microseconds to validate and pack a layer's weights.")
    wanted = [replace(case, name=name) for name, case in CASES.items() if settings.wants(name)]
    for case in with_progress(wanted, table.title):
        contenders = packers(case, settings)
        for name, contender in contenders.items():
            if not np.array_equal(contender.result(), case.arguments["weight"]):
                raise SystemExit(f"{name} does not unpack the weights it packed for {case.name}")
        seconds = interleave(contenders, settings)
        cells = {name: figure(time * 1e6) for name, time in seconds.items()}
        table.add({"Row": case.name, **cells}, speed_ratio(seconds))
    return [table]
