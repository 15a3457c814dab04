import base64
import os
import resource
import shutil
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import onnx
import pytest
from onnx import helper

from tests.http.calls import (
    ONE,
    factor_of,
    index_of,
    metric,
    onnx_file,
    onnx_times,
    place,
    put_times,
    refused,
    times,
    under_load,
)
from tests.servers import eventually

MODELS = "/v2/repository/models"


def leftovers(server):
    return list(server.repository.glob(".bytemill-*"))


def test_numbers_are_never_reused_while_the_model_exists(server):
    assert [put_times(server, "steps", factor) for factor in (10, 20, 30)] == ["1", "2", "3"]
    assert (factor_of(server, "steps"), factor_of(server, "steps/versions/1")) == (30, 10)
    server.http.delete(f"{MODELS}/steps/versions/3").raise_for_status()
    assert factor_of(server, "steps") == 20
    assert put_times(server, "steps", 40) == "4"
    assert server.http.get("/v2/models/steps").json()["versions"] == ["1", "2", "4"]
    server.http.delete(f"{MODELS}/steps").raise_for_status()
    refused(server.http.get("/v2/models/steps"), 404)
    assert (put_times(server, "steps", 50), factor_of(server, "steps")) == ("1", 50)


def test_a_bad_upload_leaves_the_served_version(server, tmp_path):
    reply = server.http.put(f"{MODELS}/kept", content=iter([onnx_times(2)]))
    assert reply.json() == {"name": "kept", "version": "1", "warnings": []}
    assert (server.repository / "kept/1/model.onnx").read_bytes() == onnx_times(2)
    nodes = [helper.make_node("StringSplit", ["a"], ["b"]), helper.make_node("TreeEnsemble", ["b"], ["y"])]
    split = tmp_path / "split.onnx"
    onnx.save(onnx.load_from_string(onnx_times(3)), split, save_as_external_data=True, size_threshold=0)
    for content, words in [
        (b"", []),
        (b"<html>", []),
        (onnx_times(3)[:-20], []),
        (onnx_file(nodes, {"a": [1, 1]}, {"y": [1, 1]}), ["StringSplit", "TreeEnsemble"]),
        (split.read_bytes(), ["bytemill push"]),
    ]:
        assert str(server.repository) not in refused(server.http.put(f"{MODELS}/kept", content=content), 400, *words)
    assert (list(index_of(server, "kept")), factor_of(server, "kept"), leftovers(server)) == (["1"], 2, [])


def test_swaps_under_load_fail_no_request(server):
    put_times(server, "swapped", 1)
    with under_load(lambda: factor_of(server, "swapped")) as seen:
        for factor in range(2, 10):
            put_times(server, "swapped", factor)
            assert factor_of(server, "swapped") == factor
            server.http.delete(f"{MODELS}/swapped/versions/{factor - 1}").raise_for_status()
        place(server.repository / "swapped/10", 10)
        eventually(lambda: seen[-1] == 10)
        place(server.repository / "swapped/10", 11)  # over the file that serves
        eventually(lambda: seen[-1] == 11)
        server.http.post(f"{MODELS}/swapped/rollback").raise_for_status()
        assert factor_of(server, "swapped") == 9
    assert metric(server, "cache_misses_total", model="swapped") == 0  # each was packed before it took traffic


def test_a_half_copied_version_leaves_the_old_one_serving(server):
    put_times(server, "copied", 1)
    folder = server.repository / "copied/2"
    with under_load(lambda: factor_of(server, "copied"), clients=1) as seen:
        folder.mkdir()
        assert "no model.onnx" in index_of(server, "copied")["2"]["reason"]
        (folder / "model.onnx").write_bytes(onnx_times(2)[:60])
        rows = index_of(server, "copied")
        assert [(row["state"], row["default"]) for row in rows.values()] == [("READY", True), ("UNAVAILABLE", False)]
        refused(server.http.post("/v2/models/copied/versions/2/infer", json=ONE), 503, rows["2"]["reason"])
        assert server.http.get("/v2/models/copied/versions/2/ready").json()["ready"] is False
        ready = server.http.post("/v2/repository/index", json={"ready": True}).json()
        assert [row["version"] for row in ready if row["name"] == "copied"] == ["1"]
        assert set(seen) == {1}
        (folder / "model.onnx").write_bytes(onnx_times(2))
        eventually(lambda: seen[-1] == 2)


def test_a_first_request_passes_over_a_broken_newest_version(server):
    place(server.repository / "fallback/1", 1)
    place(server.repository / "fallback/2", 2).write_bytes(b"junk")
    assert factor_of(server, "fallback") == 1


@pytest.mark.parametrize(
    ("policy", "versions"),
    [
        ("", ["1", "2", "10"]),
        ("version_policy: { all { }}", ["1", "2", "10"]),
        ("version_policy { latest { num_versions: 2 } }", ["2", "10"]),
        ("version_policy: { specific: { versions: [1, 2]}}  # not 10", ["1", "2"]),
    ],
)
def test_a_triton_repository(server, policy, versions):
    name = f"triton-{len(policy)}"
    for number in (1, 2, 10):
        file = place(server.repository / name / str(number), number)
        file.rename(file.with_name("net.bin"))
    config = f'name: "{name}"\ndynamic_batching {{}}\ndefault_model_filename: "net.bin"\n{policy}\n'
    (server.repository / name / "config.pbtxt").write_text(config)
    assert server.http.get(f"/v2/models/{name}").json()["versions"] == versions
    assert factor_of(server, name) == int(versions[-1])
    for left_out in {"1", "2", "10"} - set(versions):
        refused(server.http.post(f"/v2/models/{name}/versions/{left_out}/infer", json=ONE), 404, "version_policy")
    eventually(lambda: f'"model": "{name}", "keys": ["dynamic_batching"]' in server.log())


def test_the_index_says_why_other_backends_do_not_serve(server):
    (server.repository / "torch/1").mkdir(parents=True)
    (server.repository / "torch/1/model.pt").touch()
    place(server.repository / "garbled/1", 1)
    (server.repository / "garbled/config.pbtxt").write_text("version_policy {")
    place(server.repository / "two words/1", 1)
    for name, word in [("torch", "model.pt"), ("garbled", "config.pbtxt"), ("two words", "must match")]:
        row = index_of(server, name)["1"]
        assert row["state"] == "UNAVAILABLE"
        assert word in row["reason"]
    refused(server.http.post(f"{MODELS}/torch/load"), 400, "model.pt")
    for name in ("torch", "garbled", "two words"):
        shutil.rmtree(server.repository / name)


def test_a_refused_load_stores_none_of_its_files(server):
    files = {"file:1/model.onnx": base64.encodebytes(onnx_times(1)).decode(), "file:2/model.onnx": "anVuaw=="}
    for parameters in (
        files,
        {"file:1/model.onnx": "not base64!"},
        {"config": "{"},
        {"config": 1},
        {"file:/tmp/x": ""},
    ):
        refused(server.http.post(f"{MODELS}/sent/load", json={"parameters": parameters}), 400)
    assert (index_of(server, "sent"), leftovers(server)) == ({}, [])


def test_rollback_and_uploads_survive_a_kill(start_server):
    first = start_server()
    put_times(first, "m", 1)
    refused(first.http.post(f"{MODELS}/m/rollback"), 400, "no working version")
    put_times(first, "m", 2), put_times(first, "m", 3)
    refused(first.http.post(f"{MODELS}/m/rollback", json={"verison": 1}), 400, "verison")
    refused(first.http.post(f"{MODELS}/m/rollback", json={"version": 9}), 404, "1, 2, 3")
    assert first.http.post(f"{MODELS}/m/rollback").json() == {"name": "m", "version": "2"}
    with socket.create_connection(("127.0.0.1", first.port)) as upload:
        upload.sendall(f"PUT {MODELS}/m HTTP/1.1\r\nHost: localhost\r\nContent-Length: 999\r\n\r\nhalf".encode())
        eventually(lambda: list(first.repository.glob(".bytemill-upload*/version/model.onnx")))
        first.kill()
    second = start_server(repository=first.repository)
    assert (factor_of(second, "m"), factor_of(second, "m/versions/3")) == (2, 3)
    assert (put_times(second, "m", 4), factor_of(second, "m"), leftovers(second)) == ("4", 4, [])


def test_a_full_disk_changes_nothing(start_server):
    """A limit on file size makes writes fail as a full disk does, for the repository and the cache alike."""
    server = start_server()
    put_times(server, "m", 1)
    weight = np.ones((1, 40_000), np.float32)
    large = onnx_file([helper.make_node("MatMul", ["a", "w"], ["y"])], {"a": [1, 1]}, {"y": [1, 40_000]}, w=weight)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (50_000, 50_000))
    refused(server.http.put(f"{MODELS}/m", content=large), 507, "full")
    layer = times(1)
    layer["tensors"][0] |= {"shape": weight.shape, "data": weight.tolist()}
    refused(server.http.put("/v2/repository/layers/m", json=layer), 507, "full")
    assert (list(index_of(server, "m")), factor_of(server, "m"), leftovers(server)) == (["1"], 1, [])
    (server.repository / "uncached/1").mkdir(parents=True)
    (server.repository / "uncached/1/model.onnx").write_bytes(large)
    assert factor_of(server, "uncached") == 1
    eventually(lambda: "packing in memory" in server.log())


def test_workers_and_servers_share_one_folder(start_server):
    pair = start_server("--workers", 2, "--examples")
    other = start_server(repository=pair.repository)
    pair.http.headers["Connection"] = "close"  # so that each request may reach either worker

    def everywhere(name):
        replies = [server.http.post(f"/v2/models/{name}/infer", json=ONE) for server in [pair] * 11 + [other]]
        return {reply.json()["outputs"][0]["data"][0] if reply.is_success else reply.status_code for reply in replies}

    with ThreadPoolExecutor(6) as threads:
        versions = list(threads.map(lambda factor: put_times([pair, other][factor % 2], "m", factor), range(12)))
    assert sorted(map(int, versions)) == list(range(1, 13))
    assert [factor_of(other, f"m/versions/{version}") for version in versions] == list(range(12))
    assert everywhere("m") == {versions.index("12")}
    put_times(other, "m", 99)
    assert everywhere("m") == {99}
    pair.http.post(f"{MODELS}/m/rollback", json={"version": "1"}).raise_for_status()
    assert everywhere("m") == {versions.index("1")}
    pair.http.post(f"{MODELS}/m/unload").raise_for_status()
    assert everywhere("m") == {503}
    other.http.delete(f"{MODELS}/m").raise_for_status()
    assert everywhere("m") == {404}
    assert {metric(pair, "requests_total", model="m") for _ in range(6)} == {44}

    workers = pair.workers()
    os.kill(workers[0], 9)
    eventually(lambda: len(set(pair.workers()) - set(workers)) == 1)
    put_times(pair, "m", 7)
    assert everywhere("m") == {7}
    assert metric(pair, "requests_total", model="m") == 55
    assert pair.stop() == 0


def test_workers_do_not_outlive_a_killed_supervisor(start_server):
    server = start_server("--workers", 2)
    workers = server.workers()
    try:
        server.process.kill()
        with pytest.raises(httpx.TransportError):
            for _ in range(500):
                server.http.get("/v2/health/live", headers={"Connection": "close"})
                time.sleep(0.02)
    except BaseException:
        for pid in workers:
            os.kill(pid, 9)
        raise
