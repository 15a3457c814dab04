"""Older x86 CPUs under emulation. tests/arm has the Arm ones."""

import platform
import sys

import pytest

from tests.programs import find_program

from .builds import run

pytestmark = [pytest.mark.timeout(600), pytest.mark.skipif(platform.machine() != "x86_64", reason="starts from x86-64")]


@pytest.mark.parametrize(("cpu", "best_isa"), [("Haswell", "avx2"), ("Nehalem", "portable")])
def test_every_operator_on_an_older_cpu(cpu, best_isa):
    emulated = [find_program("qemu-x86_64"), "-cpu", cpu, sys.executable]
    # A BLAS core named for the real CPU would crash NumPy on the emulated one.
    printed = run(*emulated, "-m", "tests.native.older_cpu", best_isa, BYTEMILL_ISA="", OPENBLAS_CORETYPE=cpu)
    assert "gave the reference's bits" in printed
