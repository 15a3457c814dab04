"""How time and scratch memory grow when one size of a layer is ten times the usual."""

from dataclasses import replace
from typing import Any

from ..report import Table, figure, with_progress
from ..settings import Settings
from ..timing import interleave
from .cases import Case
from .suites import conv, depthwise, gemm, grouped, pool, sequences

DENSE = conv("dense", 28, 128, 128, 3)
GROUPED = grouped("grouped", 28, 32, 8)
DEPTHWISE = depthwise("depthwise", 28, 192, 3)
GEMM = gemm(64, 512, 512)
SEQUENCES = sequences("average", 256, 30, 64)

GROWTH: list[tuple[Case, str, dict[str, Any]]] = [
    *(
        (case, growth, change)
        for case in (DENSE, GROUPED, DEPTHWISE)
        for growth, change in (
            ("height", {"size": (280, 28)}),
            ("width", {"size": (28, 280)}),
            ("batch", {"batch": 10}),
        )
    ),
    (DENSE, "input channels", {"channels": 1280}),
    (DENSE, "output channels", {"outputs": 1280}),
    (conv("dense", 56, 64, 64, 3, dilation=2), "dilation", {"dilation": 20}),
    (GROUPED, "groups", {"channels": 2560, "outputs": 2560, "groups": 320}),
    (DEPTHWISE, "channels", {"channels": 1920, "outputs": 1920, "groups": 1920}),
    (GEMM, "rows", {"rows": 640}),
    (GEMM, "depth", {"depth": 5120}),
    (GEMM, "columns", {"columns": 5120}),
    (SEQUENCES, "sequences", {"sequences": 2560}),
    (SEQUENCES, "length", {"mean_length": 300}),
    (pool("max", 56, 64, 3, 2, 1), "area", {"size": 177}),
    (pool("average", 14, 512, 14, 1, 0), "area", {"size": 44, "kernel": 44}),
]


def scratch_kib(case: Case) -> str:
    plan = case.layer().plan(*(tensor.shape for tensor in case.inputs))
    return figure((plan.scratch_bytes + plan.nbytes) / 1024)


def compare(usual: Case, large: Case, settings: Settings) -> dict[str, str]:
    for case in (usual, large):
        if not case.is_right(case.contender().result()):
            raise SystemExit(f"Bytemill's result is wrong for {case}")
    seconds = interleave({"usual": usual.contender(), "large": large.contender()}, settings)
    return {
        "Work": f"{large.work / usual.work:.1f}x",
        "Time": f"{seconds['large'] / seconds['usual']:.1f}x",
        "KiB before": scratch_kib(usual),
        "KiB after": scratch_kib(large),
    }


def run(settings: Settings) -> list[Table]:
    table = Table("scaling", "Growth with one size ten times larger. KiB are scratch plus plan.")
    wanted = [row for row in GROWTH if settings.wants(f"{row[0].name} {row[1]}")]
    for case, growth, change in with_progress(wanted, table.title):
        cells = compare(replace(case), replace(case, **change), settings)
        table.add({"Row": case.name, "Ten times the": growth, **cells})
    return [table]
