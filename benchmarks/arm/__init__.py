"""What can be known of the Arm kernels without an Arm CPU. It needs `make arm`, qemu and LLVM 19."""

import os
import pickle
import re
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path

import bytemill

from .. import prose, text
from ..networks import feeds_for, network_file
from ..report import Table, figure
from ..settings import Settings
from . import loops

HERE = Path(__file__).parent
BUILT = HERE.parents[1] / "build" / "arm"
ISAS = "portable", "neon", "neondot", "neoni8mm"


def requests(settings: Settings) -> Iterator[tuple[str, Path, Mapping[str, object]]]:
    path = network_file("resnet50", "int8", settings.output)
    yield "ResNet-50 in int8", path, feeds_for(bytemill.load(path).inputs, 1)
    if folder := text.downloaded("minilm"):
        text.converted(folder, "int8", path := settings.output / "minilm.int8.onnx")
        yield "MiniLM in int8, one passage", path, {"text": prose.workloads()["8 passages"][0][:1]}


def instruction_counts(settings: Settings) -> Table:
    note = "Millions of instructions that one request executes under qemu, and in brackets their share of portable's."
    table = Table("Arm: whole networks, counted", note)
    plugin, request = BUILT / "counter.so", BUILT / "request.pickle"
    major = re.findall(r"\d+(?=\.)", loops.output_of("qemu-aarch64", "--version"))[0]
    subprocess.run(
        ["cc", "-O2", "-shared", "-fPIC", f"-DQEMU_MAJOR={major}", HERE / "counter.c", "-o", plugin], check=True
    )
    variables = os.environ | {"QEMU_CPU": "max,sve=off,pauth=off", "QEMU_PLUGIN": str(plugin), "BYTEMILL_THREADS": "1"}
    for row, path, feeds in requests(settings):
        request.write_bytes(pickle.dumps(feeds))
        command, counts = [BUILT / "python", "-P", HERE / "counted.py", path, request], {}
        for isa in ISAS:
            counts[isa] = int(subprocess.check_output(command, env=variables | {"BYTEMILL_ISA": isa}).split()[-1])
        cells = {isa: f"{figure(count / 1e6)} ({count / counts['portable']:.0%})" for isa, count in counts.items()}
        table.add({"Network": row} | cells)
    return table


def run(settings: Settings) -> Iterator[Table]:
    if not BUILT.exists():
        raise SystemExit("The part 'arm' needs the Arm build. Run `make arm` first.")
    yield loops.table(BUILT / "meson")
    yield instruction_counts(settings)
