"""A cache entry that is changed while it is mapped: every answer is right, with a lease or without one."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest

import bytemill
from bytemill.binding import machine, mapping
from bytemill.runtime import PackedCache
from bytemill.runtime.cached_network import CachedNetwork
from bytemill.runtime.network import Network
from tests.graph.onnx_files import assert_same_bits, model_of, normal
from tests.servers import eventually

X = {"x": normal(24, 256)}


def overwrite(entry, first, content):
    with entry.open("r+b") as file:
        file.seek(first)
        file.write(content)


def zero_a_page(entry):
    overwrite(entry, 150_000, bytes(4096))


def fill_with_noise(entry):
    overwrite(entry, 0, np.random.default_rng(0).bytes(entry.stat().st_size))


def zero_and_set_the_time_back(entry):
    before = entry.stat()
    zero_a_page(entry)
    while entry.exists() and entry.stat().st_ctime_ns == before.st_ctime_ns:  # the clock has yet to tick
        os.utime(entry)
    os.utime(entry, ns=(before.st_atime_ns, before.st_mtime_ns))


def zero_and_delete(entry):
    zero_a_page(entry)
    entry.unlink()


def copy_a_backup_over(entry):
    shutil.copy2(shutil.copy2(entry, entry.parent.with_name("backup")), entry)


def truncate(entry):
    os.truncate(entry, 0)


def cut_in_half(entry):
    os.truncate(entry, entry.stat().st_size // 2)


CHANGES = [zero_a_page, fill_with_noise, zero_and_set_the_time_back, zero_and_delete, copy_a_backup_over]
CHANGES += [truncate, cut_in_half]


def save(path, seed=0):
    text = "(float[N,256] x) => (float[] y) { a = MatMul(x, v)  r = Relu(a)  y = MatMul(r, w) }"
    onnx.save(model_of(text, v=normal(256, 256, seed=seed), w=normal(256, 256, seed=seed + 1)), path)
    return path


class Scene:
    """A model file, its right answer, and a cache that holds it."""

    def __init__(self, folder):
        self.path = save(folder / "model.onnx")
        self.expected = bytemill.load(self.path).run(X)
        self.cache = PackedCache(folder / "cache")
        self.model = self.load()
        (self.entry,) = self.cache.folder.glob("*.packed")
        self.content = self.entry.read_bytes()

    def load(self):
        return bytemill.load(self.path, self.cache)

    def check(self, model=None):
        assert_same_bits((model or self.model).run(X), self.expected)

    def is_mapped(self):
        return f"{self.entry}\n" in Path("/proc/self/maps").read_text()


@pytest.fixture
def leased(tmp_path):
    (tmp_path / "probe").write_bytes(b"x")
    if not mapping.MappedFile(tmp_path / "probe").lease():
        pytest.skip("this system grants no leases")
    return Scene(tmp_path)


@pytest.fixture
def unleased(tmp_path, monkeypatch):
    monkeypatch.setattr(mapping.MappedFile, "lease", lambda self: False)
    return Scene(tmp_path)


@pytest.fixture(params=["leased", "unleased"])
def scene(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def during_runs(monkeypatch):
    """Calls a function in each of the next runs, after the entry has been checked and before the kernels start."""

    def arrange(function, times):
        remaining, run = iter(range(times)), Network.run

        def disturbed(self, feeds):
            if next(remaining, None) is not None:
                function()
            return run(self, feeds)

        monkeypatch.setattr(Network, "run", disturbed)

    return arrange


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_between_runs_is_logged_and_repaired_for_every_user(scene, change, caplog):
    other = scene.load()
    scene.check()
    change(scene.entry)
    scene.check()
    assert f"{scene.entry}" in caplog.text and "in use" in caplog.text
    scene.check(other)
    assert scene.entry.read_bytes() == scene.content and scene.is_mapped()


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_within_a_run(scene, change, threads, during_runs, request):
    request.addfinalizer(partial(machine.set_threads, machine.threads()))
    machine.set_threads(threads)
    during_runs(lambda: change(scene.entry), times=1)
    scene.check()


def test_a_run_ends_even_if_every_attempt_is_disturbed(scene, during_runs):
    during_runs(lambda: scene.entry.exists() and truncate(scene.entry), times=1000)
    for _ in range(3):
        scene.check()


def test_threads_under_a_backup_that_is_copied_over_again_and_again(scene):
    done = threading.Event()

    def call():
        while not done.is_set():
            scene.check()

    with ThreadPoolExecutor(3) as threads:
        callers = [threads.submit(call) for _ in range(3)]
        try:
            for _ in range(20):
                scene.entry.write_bytes(scene.content)
                scene.check()
        finally:
            done.set()
    for caller in callers:
        caller.result()


def test_a_hit_is_no_change_to_the_others(scene, caplog):
    before, graph = scene.entry.stat(), scene.model.graph
    assert scene.load().from_cache
    scene.check()
    after = scene.entry.stat()
    assert (after.st_ino, after.st_mtime_ns, after.st_ctime_ns) == (
        before.st_ino,
        before.st_mtime_ns,
        before.st_ctime_ns,
    )
    assert scene.model.graph is graph and not caplog.text


def test_a_deleted_folder_is_no_damage(scene, caplog):
    scene.path.unlink()
    shutil.rmtree(scene.cache.folder)
    scene.check()
    assert not caplog.text and not scene.cache.folder.exists()


def test_with_a_lease_the_model_file_is_not_needed_again(leased):
    leased.path.unlink()
    fill_with_noise(leased.entry)
    leased.check()


def test_without_a_lease_another_model_never_takes_its_place(unleased):
    save(unleased.path, seed=5)
    truncate(unleased.entry)
    with pytest.raises(bytemill.Error, match="now holds another model"):
        unleased.check()
    unleased.path.unlink()
    with pytest.raises(bytemill.Error, match="cannot be rebuilt: cannot read model"):
        unleased.check()
    save(unleased.path)
    unleased.check()


def test_an_entry_that_is_open_for_writing_is_not_used(leased, caplog):
    with leased.entry.open("r+b") as writer:
        model = leased.load()
        writer.write(bytes(len(leased.content)))
    assert "open for writing" in caplog.text
    leased.check(model)


def test_a_lease_that_has_lapsed_is_noticed(leased, monkeypatch):
    """Setting the times needs no open file, so like a write after the lease's 45 seconds, it sends no signal."""
    graph = leased.model.graph
    os.utime(leased.entry)
    monkeypatch.setattr(mapping, "monotonic", lambda now=mapping.monotonic: now() + 45)
    leased.check()
    assert leased.model.graph is not graph


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_is_guarded_too(scene):
    if not (child := os.fork()):
        with suppress(BaseException):
            for change in (zero_a_page, truncate):
                change(scene.entry)
                scene.check()
            os._exit(0)
        os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    scene.check()


def test_other_bus_errors_still_end_the_process(scene, tmp_path):
    program = """
import bytemill, mmap, resource, sys
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
model = bytemill.load(sys.argv[1], bytemill.runtime.PackedCache(sys.argv[2]))
with open("own", "w+b") as file:
    file.truncate(4096)
    own = mmap.mmap(file.fileno(), 4096)
    file.truncate(0)
    own[0]
"""
    done = subprocess.run([sys.executable, "-c", program, scene.path, scene.cache.folder], cwd=tmp_path)
    assert done.returncode == -signal.SIGBUS


def test_every_public_method_of_a_model_is_guarded():
    methods = {name for name, value in vars(Network).items() if callable(value) or isinstance(value, property)}
    assert {name for name in methods if not name.startswith("_")} <= vars(CachedNetwork).keys()


@pytest.mark.parametrize("leases", [True, False])
def test_a_server_with_two_workers(start_server, tmp_path, leases):
    """The model is an upload, so it was loaded from another path than the one that it is rebuilt from."""
    env = {}
    if not leases:
        patch = "from bytemill.binding.mapping import MappedFile\nMappedFile.lease = lambda self: False\n"
        (tmp_path / "sitecustomize.py").write_text(patch)
        env["PYTHONPATH"] = str(tmp_path)
    server = start_server("--workers", 2, env=env)
    expected = bytemill.load(path := save(tmp_path / "model.onnx")).run(X)
    with bytemill.Client(server.url) as client:
        client.push("model", path)
        (entry,) = server.cache.glob("*.packed")
        for change in (truncate, zero_a_page, copy_a_backup_over):
            change(entry)
            assert_same_bits(client.infer("model", X), expected)
            for _ in range(6):  # new connections, for either worker
                body = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 256], "data": X["x"][0].tolist()}]}
                reply = server.http.post("/v2/models/model/infer", json=body, headers={"Connection": "close"})
                assert np.array_equal(np.float32(reply.json()["outputs"][0]["data"]), expected["y"][0])
    eventually(lambda: server.log().count("while it was in use") >= 3)
