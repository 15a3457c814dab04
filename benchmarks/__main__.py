"""Measure Bytemill, beside whichever peers are installed, and write a report.

Parts: kernels (the suites conv_dense, conv_grouped, conv_depthwise, gemm_f16_small, gemm_f16_large,
sequence_pool and pooling), gemm_f16_cold, packing, sweep (the suites sweep_channels, sweep_groups,
sweep_depthwise, sweep_windows, sweep_options, sweep_linear, sweep_gemm_rows and sweep_gemm_shapes),
exactness, networks (the parts models, zoo, first_answers, new_shapes and crowding), loops, speech, text,
decoder, tagger, deberta, static, photos, serving, grpc, text_serving, photo_serving, health, memory,
many_models, cores and arm. The speech, text and photo parts download their models from the Hugging Face Hub.
"""

import argparse
import importlib.util
import os
import re
import sys
import warnings
from pathlib import Path

from .settings import ISAS, LIBRARIES, PEERS, Settings, environment_for


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", default=["all"], help="parts or single suites (default: all)")
    add("--rows", type=re.compile, default="", help="only rows whose name has this pattern")
    add("--threads", type=int, default=1, help="threads, and CPUs, for every contender")
    add("--isa", choices=ISAS, help="hold Bytemill, and the peers that allow it, to this")
    add(
        "--peers",
        nargs="*",
        choices=PEERS,
        help="default: the installed libraries. An instruction set means Bytemill on that one",
    )
    add("--rounds", type=int, default=7, help="turns that each contender takes; half as many in a slow row")
    add("--batch", type=int, default=1, help="images in a call of a whole model")
    add("--networks", nargs="+", type=Path, default=[], help="ONNX files in place of our own")
    add("--triton", type=Path, default=Path("build/triton"), help="race Triton if nvidia-pytriton is in this folder")
    add("--output", type=Path, default=Path("build/bench"), help="folder for the report and the models")
    return parser


def installed_peers(isa: str | None) -> list[str]:
    # These are not held to an instruction set.
    left_out = ["onnxruntime", "ctranslate2", "numpy"] if isa not in (None, "avx512vnni") else []
    cpu = Path("/proc/cpuinfo").read_text()
    if isa == "avx2" and "avx512bw" in cpu and "avx512_vnni" not in cpu:
        print("Not raced: fbgemm, whose convolutions corrupt the heap on this CPU when held to AVX2", file=sys.stderr)
        left_out.append("fbgemm")
    found = [name for name, peer in LIBRARIES.items() if importlib.util.find_spec(peer.package)]
    if missing := [name for name in LIBRARIES if name not in found]:
        print(f"Not raced: {', '.join(missing)}. `make peers` installs them.", file=sys.stderr)
    return [name for name in found if name not in left_out]


def main() -> None:
    parser = make_parser()
    options = parser.parse_args()
    cpus = sorted(os.sched_getaffinity(0))
    if not 1 <= options.threads <= len(cpus):
        parser.error(f"--threads must be from 1 to {len(cpus)}, the CPUs that this process may use")
    settings = Settings(
        threads=options.threads,
        cpus=tuple(cpus),
        peers=tuple(installed_peers(options.isa) if options.peers is None else options.peers),
        rows=options.rows,
        rounds=options.rounds,
        batch=options.batch,
        networks=tuple(options.networks),
        triton=options.triton if options.triton.exists() else None,
        output=options.output,
    )
    os.sched_setaffinity(0, cpus[: settings.threads])
    os.environ.update(environment_for(settings.threads, options.isa))
    warnings.filterwarnings("ignore", category=UserWarning)  # PyTorch deprecates its int8 operators

    # Only now: the libraries read their variables as they are imported.
    from .parts import GROUPS, PARTS
    from .runner import run_parts

    names = [name for part in options.parts for name in GROUPS.get(part, [part])]
    if unknown := [name for name in names if name not in PARTS]:
        parser.error(f"no part is called {unknown[0]}; choose from {', '.join([*GROUPS, *PARTS])}")
    run_parts({name: PARTS[name] for name in names}, settings)


if __name__ == "__main__":
    main()
