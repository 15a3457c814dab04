"""How many threads the pool keeps on a shared machine, and who gets them."""

import platform

import pytest

from tests.programs import find_program

from .builds import HERE, compile_stress_test, run


@pytest.fixture(scope="module")
def simulate(tmp_path_factory):
    program = tmp_path_factory.mktemp("crowding") / "simulation"
    sources = HERE / "crowding_simulation.c", "native/runtime/threads/crowding.c"
    run(find_program("cc"), "-O1", "-Inative", "-Inative/include", *sources, "-o", program)
    return lambda *arguments: [float(word) for word in run(program, *arguments).split()]


@pytest.mark.parametrize(
    ("threads", "cpus_at_first", "cpus_later"),
    [(2, 2, 1), (2, 1, 2), (16, 16, 15), (16, 16, 2), (16, 1, 16), (8, 1, 4), (64, 1, 41), (64, 64, 3)],
)
@pytest.mark.parametrize("slice_microseconds", [1000, 3000])
def test_it_settles_on_the_cpus_that_are_free(simulate, threads, cpus_at_first, cpus_later, slice_microseconds):
    shares = simulate(threads, cpus_at_first, cpus_later, 0, slice_microseconds)
    assert shares[0] < 1.3e-4  # one loop in each of the longest pauses
    assert shares[cpus_later] > 0.99


@pytest.mark.parametrize("threads", [2, 16])
@pytest.mark.parametrize(("hiccup_microseconds", "least_share"), [(1000, 1), (20000, 0.98)])
def test_a_hiccup_on_a_quiet_machine_costs_little(simulate, threads, hiccup_microseconds, least_share):
    assert simulate(threads, threads, threads, hiccup_microseconds, 3000)[threads] >= least_share


@pytest.fixture(scope="module")
def dealt(tmp_path_factory):
    """What sharing_cores.c prints, under ThreadSanitizer. Nothing stalls there, so all of its threads keep working."""
    flags = "-Dclock_gettime=injected_clock", "-fsanitize=thread"
    program = tmp_path_factory.mktemp("sharing") / "sharing"
    compile_stress_test(find_program("gcc"), program, *flags, caller="sharing_cores.c")
    printed = run(find_program("setarch"), platform.machine(), "--addr-no-randomize", program)
    return dict(line.split(": ") for line in printed.splitlines())


def test_the_pool_is_back_at_full_width_within_a_second(dealt):
    assert (dealt["stalled"], dealt["recovered"]) == ("1", "64")
    assert int(dealt["milliseconds"]) < 1000


def test_callers_share_the_threads_and_the_last_gets_them_all(dealt):
    assert dealt["two"] == "8 8 then 16"
    assert dealt["three"] == "6 5 5 then 16"
    assert dealt["unequal"] == "1 3 12 then 16"
    assert dealt["too many"] == "1 " * 17 + "then 16"
