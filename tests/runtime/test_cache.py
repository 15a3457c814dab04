"""The packed cache: what it shares, and that nothing in or about its folder can change an answer."""

import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import bytemill
from bytemill.binding import machine
from bytemill.runtime import PackedCache, digests
from bytemill.runtime.cache import Contents, key
from tests.graph.networks import NETWORKS, quantized
from tests.graph.onnx_files import assert_same_bits, model_of, normal

X = {"x": normal(2, 64)}


@pytest.fixture
def cache(tmp_path):
    return PackedCache(tmp_path / "cache")


@pytest.fixture
def save(tmp_path):
    def save(name="model", seed=0, **options):
        model = model_of("(float[N,64] x) => (float[] y) { y = MatMul(x, w) }", w=normal(64, 64, seed=seed))
        (tmp_path / name).mkdir(exist_ok=True)
        onnx.save(model, path := tmp_path / name / "model.onnx", **options)
        return path

    return save


def entries(cache):
    return sorted(path for path in cache.folder.iterdir() if path.suffix != ".used")


def check_load(path, cache, hit):
    model = bytemill.load(path, cache)
    assert model.from_cache == hit
    assert_same_bits(model.run(X), bytemill.load(path).run(X))
    return model


@pytest.mark.parametrize("form", ["qdq-signed", "dynamic-unsigned"])
@pytest.mark.parametrize("name", NETWORKS)
def test_a_hit_is_the_same_model(name, form, cache, tmp_path):
    make, shape = NETWORKS[name]
    feeds = {"x": normal(3, *shape)}
    onnx.save(quantized(make(), form, feeds["x"], tmp_path), path := tmp_path / "model.onnx")
    plain, miss, hit = bytemill.load(path), bytemill.load(path, cache), bytemill.load(path, cache)
    assert (miss.from_cache, hit.from_cache) == (False, True)
    for model in (miss, hit):
        assert (model.inputs, model.outputs, model.batching) == (plain.inputs, plain.outputs, plain.batching)
        assert_same_bits(model.run(feeds), plain.run(feeds))


def test_another_process_hits_without_importing_onnx(save, cache):
    bytemill.load(path := save(), cache)
    code = (
        "import sys, bytemill.runtime as r; "
        "assert r.load(sys.argv[1], r.PackedCache(sys.argv[2])).from_cache and 'onnx' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, path, cache.folder], check=True)


def test_identical_files_share_one_mapped_entry_and_hold_no_descriptor(save, cache):
    descriptors = len(list(Path("/proc/self/fd").iterdir()))
    models = [check_load(save("one"), cache, hit=False), check_load(save("two"), cache, hit=True)]
    (entry,) = entries(cache)
    assert Path("/proc/self/maps").read_text().count(str(entry)) == 2
    assert len(list(Path("/proc/self/fd").iterdir())) <= descriptors
    entry.unlink()
    assert_same_bits(models[0].run(X), models[1].run(X))
    models.clear()
    assert str(entry) not in Path("/proc/self/maps").read_text()


@pytest.mark.parametrize("settling", [2, 0])
def test_a_file_rewritten_with_its_old_size_and_time_misses(save, cache, monkeypatch, settling):
    monkeypatch.setattr(digests, "SETTLING_SECONDS", settling)
    check_load(path := save(), cache, hit=False)
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        os.utime(save(seed=1), ns=(before.st_atime_ns, before.st_mtime_ns))
    check_load(path, cache, hit=False)


def test_models_that_differ_only_in_their_weight_files_keep_an_entry_each(save, cache):
    paths = [save(str(seed), seed, save_as_external_data=True, location="weights") for seed in range(2)]
    assert paths[0].read_bytes() == paths[1].read_bytes()
    for hit in (False, True):
        for path in paths:
            check_load(path, cache, hit)


def test_each_instruction_set_and_layout_has_its_own_entry(save, cache, monkeypatch):
    path, own = save(), machine.isa()
    try:
        for isa in machine.available_isas():
            machine.set_isa(isa)
            check_load(path, cache, hit=False)
    finally:
        machine.set_isa(own)
    monkeypatch.setattr(machine, "LAYOUT_VERSION", machine.LAYOUT_VERSION + 1)
    check_load(path, cache, hit=False)


def test_damaged_and_foreign_entries_are_rebuilt(save, cache, caplog):
    bytemill.load(save("other", seed=1), cache)
    (entry,) = entries(cache)
    foreign = entry.read_bytes()
    entry.unlink()
    bytemill.load(path := save(), cache)
    (entry,) = entries(cache)
    good = entry.read_bytes()
    flipped = [
        good[:at] + bytes([good[at] ^ 4]) + good[at + 1 :]
        for at in (0, 20, 41, 49, 56, 60, 65, 200, 9000, len(good) - 1)
    ]
    for content in (b"", good[:30], good[:-64], good + b"\0", bytes(len(good)), foreign, *flipped):
        entry.unlink()
        entry.write_bytes(content)
        caplog.clear()
        check_load(path, cache, hit=False)
        assert "damaged or foreign" in caplog.text
        assert entry.read_bytes() == good


def test_a_folder_that_cannot_be_written_means_packing_in_memory(save, tmp_path, caplog):
    (tmp_path / "file").touch()
    check_load(save(), PackedCache(tmp_path / "file/cache"), hit=False)
    assert "packing in memory" in caplog.text


def test_a_write_that_fails_half_way_leaves_nothing(save, cache, caplog):
    path, limits = save(), resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
    try:
        check_load(path, cache, hit=False)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert "packing in memory" in caplog.text
    assert entries(cache) == []


def test_the_least_recently_used_entries_go_and_other_files_stay(save, cache, caplog):
    paths = [save(str(seed), seed) for seed in range(4)]
    for age, path in enumerate(paths[:3]):
        known = set(cache.folder.glob("*"))
        bytemill.load(path, cache)
        (entry,) = set(entries(cache)) - known
        os.utime(entry, (age, age))
    cache.max_bytes = 3 * entry.stat().st_size + 100
    (notes := cache.folder / "notes.txt").write_bytes(np.zeros(10**5).tobytes())
    (abandoned := cache.folder / "killed.packing").touch()
    os.utime(abandoned, (0, 0))

    for index, hit in [(0, True), (3, False), (0, True), (2, True), (1, False)]:
        check_load(paths[index], cache, hit)
    assert notes.exists() and not abandoned.exists() and len(entries(cache)) == 4

    cache.max_bytes = 100
    check_load(save("large", 9), cache, hit=False)
    assert "limit of 100" in caplog.text


def test_the_key_follows_the_code_that_shapes_an_entry(save, cache, tmp_path, monkeypatch):
    path, package = save(), tmp_path / "bytemill"
    check_load(path, cache, hit=False)
    shutil.copytree(Path(bytemill.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    native = Path(shutil.copy(key.native_file, tmp_path))
    monkeypatch.setattr(key, "__file__", package / "runtime/cache/key.py")
    monkeypatch.setattr(key, "native_file", native)
    monkeypatch.setattr("bytemill.runtime.cache.folder.build_digest", key.build_digest.__wrapped__)
    check_load(path, PackedCache(cache.folder), hit=True)  # where it is installed does not count
    for edited, hit in [(package / "cli/ls.py", True), (package / "graph/rewrites/padding.py", False), (native, False)]:
        edited.write_bytes(edited.read_bytes() + b"\n")
        check_load(path, PackedCache(cache.folder), hit)
    monkeypatch.setattr(key.metadata, "version", lambda name: "99")
    check_load(path, PackedCache(cache.folder), hit=False)


def store(cache, number):
    cache.store([str(number)], Contents(bytes(936), []), lambda *_: None)  # 1,024 bytes with its header


def test_a_large_folder_is_rarely_listed_and_still_keeps_its_limit(cache, monkeypatch):
    cache.max_bytes = 1024 * 400
    for number in range(400):
        store(cache, number)
    listings = []
    monkeypatch.setattr(os, "scandir", lambda path, scan=os.scandir: listings.append(path) or scan(path))
    for number in range(400, 500):
        assert cache.find(["0"], lambda *_: None)
        store(PackedCache(cache.folder, cache.max_bytes), number)
    assert len(listings) <= 5
    kept = [number for number in range(500) if cache.find([str(number)], lambda *_: None)]
    assert kept == [0, *range(101, 500)]
