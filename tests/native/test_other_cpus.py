"""Older x86 CPUs under emulation, and the portable path on aarch64."""

import platform
import sys

import pytest

from tests.layers import draws
from tests.layers.trials import LARGE
from tests.programs import find_program

from .builds import HERE, build, run
from .replay import check_in

pytestmark = [pytest.mark.timeout(600), pytest.mark.skipif(platform.machine() != "x86_64", reason="starts from x86-64")]


@pytest.mark.parametrize(("cpu", "best_isa"), [("Haswell", "avx2"), ("Nehalem", "portable")])
def test_every_operator_on_an_older_cpu(cpu, best_isa):
    emulated = [find_program("qemu-x86_64"), "-cpu", cpu, sys.executable]
    # A BLAS core named for the real CPU would crash NumPy on the emulated one.
    printed = run(*emulated, "-m", "tests.native.older_cpu", best_isa, BYTEMILL_ISA="", OPENBLAS_CORETYPE=cpu)
    assert "gave the reference's bits" in printed


def test_aarch64_builds_without_a_warning_and_gives_the_same_bits(tmp_path):
    compiler, emulator = find_program("aarch64-linux-gnu-gcc"), find_program("qemu-aarch64")
    folder = build("aarch64", "--cross-file", HERE / "aarch64.ini", "-Dpython=false", "-Dwerror=true")
    # Linking all of it shows any x86 kernel that the other code still names.
    whole = ["-Wl,--whole-archive", folder / "native" / "libbytemill.a", "-Wl,--no-whole-archive"]
    run(compiler, "-static", "-Inative/include", HERE / "replay.c", *whole, "-lm", "-o", tmp_path / "replay")

    ops = draws.conv, draws.float_conv, draws.gemm, draws.sequence_pool, draws.max_pool, draws.average_pool
    check_in([emulator, tmp_path / "replay"], [*LARGE.values(), *(op(seed) for op in ops for seed in range(25))])
