"""`--affinity`: which CPUs and threads each worker gets."""

import os

import pytest

from bytemill.serving.affinity import cpu_groups, place_of
from bytemill.serving.settings import BadSetting, Settings
from tests.servers import eventually


def describe(folder, cpu, node, l3):
    (folder / f"cpu{cpu}/node{node}").mkdir(parents=True)
    for index, (level, shared) in enumerate([(2, cpu), (3, l3)]):
        (cache := folder / f"cpu{cpu}/cache/index{index}").mkdir(parents=True)
        (cache / "level").write_text(f"{level}\n")
        (cache / "shared_cpu_list").write_text(f"{shared}\n")


def test_cpus_are_grouped_by_node_or_cache(tmp_path):
    for cpu in range(8):  # two sockets of two chiplets, and CPU 4 is the second thread of CPU 0's core
        describe(tmp_path, cpu, node=cpu % 4 // 2, l3=f"{cpu % 4},{cpu % 4 + 4}")
    assert cpu_groups("numa", range(8), tmp_path) == [[0, 1, 4, 5], [2, 3, 6, 7]]
    assert cpu_groups("l3", range(8), tmp_path) == [[0, 4], [1, 5], [2, 6], [3, 7]]
    assert cpu_groups("l3", {6, 0, 4}, tmp_path) == [[0, 4], [6]]
    assert cpu_groups("l3", range(3), tmp_path / "undescribed") == [[0, 1, 2]]


def test_workers_in_one_group_divide_its_cpus():
    groups = [[0, 1, 2, 3], [4, 5, 6]]
    assert [place_of(worker, 3, groups) for worker in range(3)] == [(groups[0], 2), (groups[1], 3), (groups[0], 2)]
    assert place_of(7, 8, groups) == (groups[1], 1)


def test_there_is_a_worker_for_each_group_that_gets_a_thread(monkeypatch):
    monkeypatch.setattr("bytemill.serving.settings.cpu_groups", lambda _: [[0], [1], [2]])
    given = [{"threads": 8}, {"threads": 2}, {"workers": 5}]
    assert [Settings(affinity="L3", **options).workers for options in given] == [3, 2, 5]
    for name, options in {"affinity": {"affinity": "socket"}, "threads": {"affinity": "l3", "threads": 0}}.items():
        with pytest.raises(BadSetting, match=f"^{name}: "):
            Settings(**options)


def test_each_worker_of_a_server_keeps_to_its_own_cpus(start_server, tmp_path):
    """The server is shown a machine on which the first CPU has one cache, and the rest another."""
    first, *rest = sorted(os.sched_getaffinity(0))
    for cpu in (first, *rest):
        describe(tmp_path, cpu, node=0, l3=cpu == first)
    if not rest:
        pytest.skip("takes two CPUs")
    (tmp_path / "sitecustomize.py").write_text(
        "import pathlib, bytemill.serving.affinity as it\n"
        "it.cpu_groups.__defaults__ = None, pathlib.Path(__file__).parent\n"
    )
    server = start_server("--affinity=l3", "--threads=64", env={"PYTHONPATH": str(tmp_path)})
    assert "workers: 2," in server.log()
    eventually(lambda: sorted(sorted(os.sched_getaffinity(pid)) for pid in server.workers()) == [[first], rest])
