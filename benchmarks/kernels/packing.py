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

CASES = [
    conv("stem", 8, 3, 64, 7),
    conv("dense", 8, 64, 64, 3),
    conv("dense", 8, 512, 512, 3),
    conv("dense", 8, 2048, 512, 1),
    grouped("grouped", 8, 32, 4),
    grouped("grouped", 8, 32, 32),
    depthwise("depthwise", 8, 576, 3),
    replace(linear(1, 2048, 1000), name="int8 2048x1000"),
    replace(gemm(1, 512, 512), name="float16 512x512"),
    replace(gemm(1, 2048, 1000), name="float16 2048x1000"),
]


def packers(case: Case, settings: Settings) -> dict[str, Contender]:
    contenders = {OURS: Contender(case.layer, lambda layer: layer.unpack())}
    if "fbgemm" in settings.peers:
        from ..peers.pytorch import fbgemm_packer

        contenders["fbgemm"] = fbgemm_packer(case)
    return contenders


def run(settings: Settings) -> list[Table]:
    table = Table("packing", "Microseconds to validate and pack a layer's weights.")
    for case in with_progress([case for case in CASES if settings.wants(case.name)], table.title):
        contenders = packers(case, settings)
        for name, contender in contenders.items():
            if not np.array_equal(contender.result(), case.arguments["weight"]):
                raise SystemExit(f"{name} does not unpack the weights it packed for {case.name}")
        seconds = interleave(contenders, settings)
        cells = {name: figure(time * 1e6) for name, time in seconds.items()}
        table.add({"Row": case.name, **cells}, speed_ratio(seconds))
    return [table]
