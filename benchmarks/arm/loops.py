"""The inner loops of the Arm tiles, as llvm-mca models them."""

import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from ..report import Table

CORES = {"neoverse-n1": ("neon", "neondot"), "neoverse-v2": ("neon", "neondot", "neoni8mm")}
# Each tile's instruction set, source file, function and multiplying instruction.
TILES = {
    "float32": ("neon", "gemm_floats", "multiply_floats_6x4", "fmla"),
    "float16 weights, up to 12 rows": ("neon", "gemm_floats", "multiply_halves_6x4", "fmla"),
    "int16": ("neon", "gemm_words", "multiply_6x4", "smlal"),
    "int8 convolution": ("neon", "conv_int8_dense_tiles", "dense_4", "smlal"),
    "int8 convolution by sdot": ("neondot", "conv_int8_dense_tiles", "dense_4", "sdot"),
    "int8 convolution by smmla": ("neoni8mm", "conv_int8_dense_tiles", "dense_otherwise_4", "smmla"),
    "int8 product": ("neon", "gemm_bytes_tile", "sum_tile", "smlal"),
    "int8 product by sdot": ("neondot", "gemm_bytes_tile", "sum_tile", "sdot"),
    "int8 product by smmla": ("neoni8mm", "gemm_bytes_tile", "sum_tile", "smmla"),
}
MULTIPLICATIONS = {"fmla": 4, "smlal": 4, "sdot": 16, "smmla": 32}
ITERATIONS = 200


def output_of(*command: str | Path, given: str = "") -> str:
    return subprocess.run(command, input=given, stdout=subprocess.PIPE, text=True, check=True).stdout


def inner_loops(compiled: Path, function: str) -> Iterator[list[str]]:
    """Without their branches, whose targets llvm-mca could not read."""
    listing = output_of("llvm-objdump-19", "--no-show-raw-insn", f"--disassemble-symbols={function}", compiled)
    code = {int(at, 16): text for at, text in re.findall(r"^ *([0-9a-f]+):\s+(.*)", listing, re.MULTILINE)}
    jumps = {at: int(found[1], 16) for at, text in code.items() if (found := re.search(r"0x(\w+) <", text))}
    loops = [(start, end) for end, start in jumps.items() if min(code) <= start < end]
    for start, end in loops:
        if not any(start <= other_start and other_end < end for other_start, other_end in loops):
            yield [code[at] for at in range(start, end, 4) if at not in jumps]


def cycles(loop: list[str], core: str) -> float:
    options = "-mtriple=aarch64", f"-mcpu={core}", f"-iterations={ITERATIONS}"
    report = output_of("llvm-mca-19", *options, given="\n".join(loop))
    return int(re.findall(r"Total Cycles: +(\d+)", report)[0]) / ITERATIONS


def starting(loop: list[str], mnemonic: str) -> list[str]:
    return [line for line in loop if line.startswith(mnemonic)]


def table(built: Path) -> Table:
    note = (
        "Modelled by llvm-mca, with all data in the first cache: multiplications per cycle, and in brackets their "
        "share of what the loop's multiplying instructions would reach alone. Spills are the loop's uses of the stack."
    )
    result = Table("Arm: inner loops, modelled", note)
    for name, (isa, source, function, mnemonic) in TILES.items():
        loops = inner_loops(built / f"native/lib{isa}.a.p/{source}.c.o", function)
        loop = max(loops, key=lambda loop: len(starting(loop, mnemonic)))  # that of a full tile
        products = starting(loop, mnemonic)
        cells = {"Tile": name, "Set": isa, "Spills": str(sum(bool(re.search(r"\bsp\b", line)) for line in loop))}
        for core in (core for core, isas in CORES.items() if isa in isas):
            taken = cycles(loop, core)
            cells[core] = (
                f"{len(products) * MULTIPLICATIONS[mnemonic] / taken:.1f} ({cycles(products, core) / taken:.0%})"
            )
        result.add(cells)
    return result
