"""What one run of the benchmarks was asked to do."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

ISAS = ("portable", "avx2", "avxvnni", "avx512", "avx512vnni", "neon", "neondot", "neoni8mm")


class Peer(NamedTuple):
    package: str  # what must be installed
    adapter: str | None  # the module of benchmarks.peers that drives its single layers, if it has any


LIBRARIES = {
    "fbgemm": Peer("torch", "pytorch"),
    "onednn": Peer("torch", "pytorch"),
    "pytorch": Peer("torch", "pytorch"),
    "onnxruntime": Peer("onnxruntime", "onnx_engines"),
    "openvino": Peer("openvino", "onnx_engines"),
    "ctranslate2": Peer("ctranslate2", None),
    "numpy": Peer("numpy", "plain_numpy"),
}
PEERS = LIBRARIES | {isa: Peer("bytemill", "other_isa") for isa in ISAS}
PEER_LIMITS = {"avx2": ("AVX2", "AVX2", "avx2"), "avx512": ("AVX512", "AVX512_CORE", "avx512")}


@dataclass(frozen=True)
class Settings:
    threads: int
    cpus: tuple[int, ...]  # all that the run may use; in-process races keep to the first `threads`
    peers: tuple[str, ...]
    rows: re.Pattern[str]
    rounds: int
    batch: int
    networks: tuple[Path, ...]  # ONNX files to use in place of the built-in networks
    triton: Path | None
    output: Path

    def wants(self, row: str) -> bool:
        return bool(self.rows.search(row))

    @contextmanager
    def on_all_cpus(self) -> Iterator[None]:
        os.sched_setaffinity(0, self.cpus)
        try:
            yield
        finally:
            os.sched_setaffinity(0, self.cpus[: self.threads])


def environment_for(threads: int, isa: str | None) -> dict[str, str]:
    """The variables that give every library the same threads and, if asked, instruction set."""
    counts = ("BYTEMILL_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
    variables = dict.fromkeys(counts, str(threads)) | {"ORT_DISABLE_TELEMETRY": "1"}
    # Log2 of the cycles that idle threads spin. OpenBLAS's default would take a CPU from the next contender.
    variables["OPENBLAS_THREAD_TIMEOUT"] = "24"
    if isa:
        variables["BYTEMILL_ISA"] = isa
    if isa in PEER_LIMITS:
        limited = ("FBGEMM_ENABLE_INSTRUCTIONS", "ONEDNN_MAX_CPU_ISA", "ATEN_CPU_CAPABILITY")
        variables.update(zip(limited, PEER_LIMITS[isa], strict=True))
    return variables
