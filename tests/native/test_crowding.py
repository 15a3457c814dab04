"""How many threads the pool keeps on a shared machine. The stress test in test_sanitizers.py stalls real threads."""

import pytest

from tests.programs import find_program

from .builds import HERE, run


@pytest.fixture(scope="module")
def simulate(tmp_path_factory):
    program = tmp_path_factory.mktemp("crowding") / "simulation"
    sources = HERE / "crowding_simulation.c", "native/runtime/threads/crowding.c"
    run(find_program("cc"), "-O1", "-Inative", "-Inative/include", *sources, "-o", program)
    return lambda *arguments: [float(word) for word in run(program, *arguments).split()]


@pytest.mark.parametrize(
    ("threads", "cpus_at_first", "cpus_later"),
    [(2, 2, 1), (2, 1, 2), (16, 16, 15), (16, 16, 2), (16, 1, 16), (8, 1, 4)],
)
@pytest.mark.parametrize("slice_microseconds", [1000, 3000])
def test_it_settles_on_the_cpus_that_are_free(simulate, threads, cpus_at_first, cpus_later, slice_microseconds):
    shares = simulate(threads, cpus_at_first, cpus_later, 0, slice_microseconds)
    assert shares[0] < 1e-4
    assert shares[cpus_later] > 0.99


@pytest.mark.parametrize("threads", [2, 16])
@pytest.mark.parametrize(("hiccup_microseconds", "least_share"), [(1000, 1), (20000, 0.98)])
def test_a_hiccup_on_a_quiet_machine_costs_little(simulate, threads, hiccup_microseconds, least_share):
    assert simulate(threads, threads, threads, hiccup_microseconds, 3000)[threads] >= least_share
