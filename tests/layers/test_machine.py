"""How the instruction set and the thread count are chosen."""

import math
import os
from pathlib import Path

import pytest

import bytemill
from bytemill.binding import machine

from .harness import refused, using
from .processes import in_a_fork
from .trials import SMALL

# What each instruction set needs, by the names of /proc/cpuinfo, the fastest last.
AVX2 = {"avx2", "fma", "f16c", "bmi1", "bmi2"}
AVX512 = AVX2 | {"avx512f", "avx512bw", "avx512dq", "avx512vl"}
NEEDS = {
    "portable": set(),
    "avx2": AVX2,
    "avxvnni": AVX2 | {"avx_vnni"},
    "avx512": AVX512,
    "avx512vnni": AVX512 | {"avx512_vnni"},
    "neon": {"asimd"},
    "neondot": {"asimddp"},
    "neoni8mm": {"asimddp", "i8mm"},
}


@pytest.fixture
def first_use(monkeypatch):
    """Make the next use of the settings the first one, with only the variables given."""

    def reset(**variables):
        for name in ("BYTEMILL_ISA", "BYTEMILL_THREADS"):
            monkeypatch.setenv(name, variables.get(name, ""))
        machine._isa = machine._threads = None

    with using():
        yield reset


@pytest.mark.skipif({"avx2", "neoni8mm"} <= set(machine.ISAS), reason="this build emulates them")
def test_the_instruction_sets_are_those_that_the_system_reports():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    assert bytemill.available_isas() == [isa for isa, needs in NEEDS.items() if needs <= flags]


def test_the_fastest_instruction_set_is_the_default(first_use):
    first_use()
    assert bytemill.isa() == bytemill.available_isas()[-1]


@pytest.mark.parametrize("name", bytemill.available_isas())
def test_the_variable_picks_the_instruction_set(first_use, name):
    first_use(BYTEMILL_ISA=name)
    assert SMALL["dense"].build().kernel_name.endswith(name)
    assert bytemill.isa() == name


def test_an_unknown_instruction_set_is_refused_with_the_choices(first_use):
    first_use(BYTEMILL_ISA="neon9")
    with refused("BYTEMILL_ISA", "neon9", "portable"):
        SMALL["gemm"].build()


def test_a_layer_keeps_the_instruction_set_it_was_built_for():
    with using("portable"):
        layer = SMALL["dense"].build()
    layer(*SMALL["dense"].inputs)
    assert layer.kernel_name.endswith("portable")


def test_the_variable_sets_the_threads(first_use):
    first_use(BYTEMILL_THREADS="3")
    assert machine.threads() == 3


@pytest.mark.parametrize("value", ["0", "-1", "two", "1.5"])
def test_a_bad_thread_count_is_refused(first_use, value):
    first_use(BYTEMILL_THREADS=value)
    with refused("BYTEMILL_THREADS", value):
        SMALL["gemm"].build()(*SMALL["gemm"].inputs)


def test_the_default_follows_the_affinity_mask(first_use):
    def keep_to_one_cpu():
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        assert machine.threads() == 1

    first_use()
    in_a_fork(keep_to_one_cpu)


@pytest.mark.parametrize(("quota", "threads"), [(0.2, 1), (1.0, 1), (2.5, 2), (100.0, 8), (math.inf, 8)])
def test_the_default_is_the_smaller_of_the_mask_and_the_quota(first_use, monkeypatch, quota, threads):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(8)))
    monkeypatch.setattr(machine, "cpu_quota", lambda: quota)
    first_use()
    assert machine.threads() == threads


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("membership", "files", "quota"),
    [
        pytest.param("0::/", {"cpu.max": "150000 100000"}, 1.5, id="a container"),
        pytest.param("0::/", {"cpu.max": "max 100000"}, math.inf, id="no limit"),
        pytest.param("0::/a/b", {"a/cpu.max": "20000 10000", "a/b/cpu.max": "max 100000"}, 2, id="a parent's limit"),
        pytest.param("0::/a/b", {"a/cpu.max": "40000 10000", "a/b/cpu.max": "30000 10000"}, 3, id="two limits"),
        pytest.param("0::/a", {"b/cpu.max": "10000 10000"}, math.inf, id="another group's limit"),
        pytest.param("0::/pod:id/c", {"pod:id/c/cpu.max": "50000 100000"}, 0.5, id="a colon in the path"),
        pytest.param("4:cpu,cpuacct:/a\n3:memory:/b", version_1("cpu/a", "400000"), 4, id="version 1"),
        pytest.param("4:cpu,cpuacct:/docker/id", version_1("cpu", "200000"), 2, id="version 1 in a container"),
        pytest.param("4:cpu:/a\n0::/a", version_1("cpu/a", "-1"), math.inf, id="version 1 without a limit"),
        pytest.param("", {}, math.inf, id="no cgroups"),
    ],
)
def test_the_cgroup_quota(tmp_path, membership, files, quota):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text and text + "\n")
    assert machine.cpu_quota(tmp_path, tmp_path / "membership") == quota
