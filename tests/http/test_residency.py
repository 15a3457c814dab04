from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest

import bytemill
from tests.http.calls import Pending, client, index_of, metric, place, refused
from tests.servers import eventually

MIB = 2**20
X = {"a": np.random.default_rng(0).standard_normal((1, 1024), np.float32)}


@cache
def dense(seed, mib=2):
    """Float16 weights, because they pack to the same size on every CPU."""
    return bytemill.GemmF16(np.random.default_rng(seed).standard_normal((1024, mib * 512), np.float32))


def ask(server, name, seed):
    status, y = Pending(server, name, X).result()
    assert status == 200, y
    assert np.array_equal(y, dense(seed)(X["a"]))


def resident(server):
    return {row["name"] for row in server.http.post("/v2/repository/index").json() if row["resident"]}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("many")
    for seed in range(12):
        place(folder / f"m{seed}/1", dense(seed))
    place(folder / "twin/1", dense(0))
    place(folder / "giant/1", dense(0, mib=10))
    return folder


def test_the_least_recently_used_model_leaves(start_server, repository):
    server = start_server("--memory-budget", "7MiB", repository=repository)
    assert metric(server, "loads_total") == 0
    for seed in (0, 1, 2, 0, 3):
        ask(server, f"m{seed}", seed)
    assert (metric(server, "evictions_total"), metric(server, "evictions_total", model="m1")) == (1, 1)
    assert server.http.get("/v2/models/m1/ready").json()["ready"]
    assert metric(server, "loads_total") == 4

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda _: ask(server, "m4", 4), range(8)))
        assert metric(server, "loads_total", model="m4") == 1
        # More models at once than fit: each waits its turn, and none is freed while in use.
        seeds = np.random.default_rng(0).integers(0, 12, 120).tolist()
        for _ in threads.map(lambda seed: ask(server, f"m{seed}", seed), seeds):
            pass
    assert 4 * MIB < metric(server, "resident_bytes") <= 7 * MIB
    assert metric(server, "loads_total") - metric(server, "packed_cache_hits_total") == 12

    ask(server, "twin", 0)
    assert len({path.stem for path in server.cache.iterdir()}) == 12
    status, message = Pending(server, "giant", X).result()
    assert status == 413
    assert "'giant'" in message and "--memory-budget" in message
    assert (
        "--memory-budget"
        in eventually(lambda: (row := index_of(server, "giant")["1"])["state"] != "READY" and row)["reason"]
    )
    refused(server.http.put("/v2/repository/models/new", content=(repository / "giant/1/model.onnx").read_bytes()), 413)


def test_weights_that_would_pack_past_the_budget_are_never_packed(start_server):
    server, weight = start_server("--memory-budget", "7MiB", fork=False), np.zeros((1, 1, 1500, 1500), np.int8)
    narrow = bytemill.Conv(weight)
    place(server.repository / "narrow/1", narrow)
    with client(server) as admin:
        admin.put_layer("small", "conv", {}, {"weight": weight[:, :, :3, :3]})
        peak = server.memory("VmHWM")
        with pytest.raises(bytemill.Error, match="--memory-budget"):
            admin.put_layer("new", "conv", {}, {"weight": weight})
    file = (server.repository / "narrow/1/model.onnx").read_bytes()
    refused(server.http.put("/v2/repository/models/new", content=file), 413, "--memory-budget")
    assert server.memory("VmHWM") - peak < 32 * MIB < narrow.packed_bytes


def test_pinned_models_stay_and_a_damaged_cache_is_rebuilt(start_server, repository):
    server = start_server("--memory-budget", "7MiB", "--pin", "m0", "--preload", "m1,m2", repository=repository)
    assert (metric(server, "resident_models"), metric(server, "loads_total")) == (3, 3)
    for seed in (3, 4, 5):
        ask(server, f"m{seed}", seed)
    ask(server, "m0", 0)
    assert metric(server, "loads_total", model="m0") == 1

    for entry in server.cache.iterdir():  # replaced, not edited: the resident ones are mapped
        content = bytearray(entry.read_bytes())
        content[len(content) // 2] ^= 1
        entry.unlink()
        entry.write_bytes(content)
    ask(server, "m1", 1)
    eventually(lambda: "damaged" in server.log())
    assert "m0" in resident(server)


def test_memory_is_flat_over_loads_and_unloads(start_server, repository):
    server = start_server("--cache-size", "5MiB", repository=repository, fork=False)
    sizes = []
    with client(server) as remote:
        for _ in range(60):
            remote.load("m7")
            remote.infer("m7", X)
            remote.unload("m7")
            sizes.append(server.memory("VmRSS"))
        remote.load("m7")
        for seed in range(4):
            ask(server, f"m{seed}", seed)
    assert sizes[-1] - sizes[9] < 2 * MIB
    assert 2 * MIB < sum(entry.stat().st_size for entry in server.cache.iterdir()) <= 5 * MIB


def test_ready_waits_for_the_preloads(start_server):
    server = start_server("--preload", "late", wait=False)
    assert server.http.get("/v2/health/live").is_success
    refused(server.http.get("/v2/health/ready"), 503, "preloads")
    place(server.repository / "late/1", 1)
    eventually(lambda: server.http.get("/v2/health/ready").is_success)
    assert resident(server) == {"late"}
