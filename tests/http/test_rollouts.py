"""Trial runs, staging, promotion, warnings and rollback, through a real server."""

import asyncio
import base64
import json
import shutil

import numpy as np
import pytest
from onnx import helper

import bytemill
from tests.command_line import run_command
from tests.http.calls import (
    ONE,
    client,
    factor_of,
    index_of,
    metric,
    onnx_file,
    onnx_times,
    place,
    put_times,
    refused,
    times,
)
from tests.servers import eventually

MODELS = "/v2/repository/models"
STAGE = {"params": {"stage": "true"}}


def reshaping(target, shape=("n", 1)):
    node = helper.make_node("Reshape", ["a", "s"], ["y"])
    return onnx_file([node], {"a": shape}, {"y": [None] * len(target)}, s=np.int64(target))


HOPELESS = reshaping([0, 5])


def write(folder, content):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").write_bytes(content)


def test_a_model_that_can_answer_nothing_never_takes_over(server):
    put_times(server, "tried", 1)
    for options in ({}, STAGE):
        refused(server.http.put(f"{MODELS}/tried", content=HOPELESS, **options), 400, "can answer no request")
    files = {"file:2/model.onnx": base64.b64encode(HOPELESS).decode()}
    refused(server.http.post(f"{MODELS}/tried/load", json={"parameters": files}), 400, "can answer no request")
    assert list(index_of(server, "tried")) == ["1"]

    put_times(server, "tried", 2, **STAGE)
    write(server.repository / "tried/2", HOPELESS)
    write(server.repository / "tried/3", HOPELESS)
    refused(server.http.post(f"{MODELS}/tried/promote"), 400, "can answer no request")
    refused(server.http.post(f"{MODELS}/tried/rollback", json={"version": 3}), 400, "can answer no request")
    config = json.dumps({"versionPolicy": {"specific": {"versions": [3]}}})
    refused(server.http.post(f"{MODELS}/tried/load", json={"parameters": {"config": config}}), 400, "no request")
    assert factor_of(server, "tried") == 1

    refused(server.http.post("/v2/models/tried/versions/3/infer", json=ONE), 503, "can answer no request")
    assert metric(server, "errors_total", model="tried") == 1
    assert metric(server, "version_errors_total", model="tried", version="3", cause="unavailable") == 1
    assert metric(server, "version_requests_total", model="tried", version="1") == 1


def test_a_model_that_no_guess_suits_is_served_with_a_warning(server):
    (warning,) = server.http.put(f"{MODELS}/picky", content=reshaping([37, 41])).json()["warnings"]
    assert "untested" in warning
    with client(server) as remote:
        assert remote.infer("picky", {"a": np.ones((37 * 41, 1), np.float32)})["y"].shape == (37, 41)


def test_a_model_past_the_request_limits_is_not_the_callers_fault(server):
    node = helper.make_node("Expand", ["a", "s"], ["y"])
    huge = onnx_file([node], {"a": [1, 1]}, {"y": [None, None]}, s=np.int64([1, 2**31]))
    refused(server.http.put(f"{MODELS}/vast", content=huge), 413, "--max-request-memory")
    write(server.repository / "vast/1", huge)
    refused(server.http.post("/v2/models/vast/infer", json=ONE), 413, "--max-request-memory")
    assert metric(server, "errors_total", model="vast", cause="unavailable") == 1


def test_a_staged_version_answers_by_number_until_it_is_promoted(server, start_server):
    other = start_server(repository=server.repository)
    put_times(server, "staged", 1)
    (server.repository / "staged/config.pbtxt").write_text("version_policy { latest { num_versions: 1 } }")
    refused(server.http.post(f"{MODELS}/staged/promote"), 400, "no staged version")
    assert [put_times(server, "staged", factor, **STAGE) for factor in (2, 3)] == ["2", "3"]
    for replica in (server, other):
        assert [factor_of(replica, f"staged{path}") for path in ("", "/versions/2", "/versions/3")] == [1, 2, 3]
    rows = index_of(other, "staged").values()
    assert [(row["default"], row.get("staged")) for row in rows] == [(True, None), (False, True), (False, True)]
    refused(server.http.post(f"{MODELS}/staged/rollback", json={"version": 2}), 400, "promote")
    refused(server.http.post(f"{MODELS}/staged/promote", json={"version": 1}), 400, "not staged")
    refused(server.http.post(f"{MODELS}/staged/promote", json={"version": 9}), 404)

    assert other.http.post(f"{MODELS}/staged/promote").json() == {"name": "staged", "version": "3", "warnings": []}
    assert factor_of(server, "staged") == 3
    server.http.post(f"{MODELS}/staged/promote", json={"version": "2"}).raise_for_status()
    assert factor_of(other, "staged") == 2
    assert [server.http.post(f"{MODELS}/staged/rollback").json()["version"] for _ in range(2)] == ["3", "1"]


def test_a_model_with_only_staged_versions_has_no_default(server):
    put_times(server, "waiting", 5, params={"stage": True})
    refused(server.http.post("/v2/models/waiting/infer", json=ONE), 404, "promote")
    assert factor_of(server, "waiting/versions/1") == 5
    for query in ("stage=maybe", "stage", "staged=true"):
        refused(server.http.put(f"/v2/repository/layers/waiting?{query}", json=times(1)), 400, "stage=true")
    assert list(index_of(server, "waiting")) == ["1"]


def test_rollback_passes_over_rejected_versions(server):
    def back():
        return server.http.post(f"{MODELS}/undone/rollback")

    put_times(server, "undone", 1), put_times(server, "undone", 2)
    assert back().json()["version"] == "1"
    put_times(server, "undone", 3)
    assert (back().json()["version"], factor_of(server, "undone")) == ("1", 1)
    assert [row.get("rejected") for row in index_of(server, "undone").values()] == [None, True, True]
    put_times(server, "undone", 4)
    server.http.delete(f"{MODELS}/undone/versions/1").raise_for_status()
    refused(back(), 400, "rejected")


def test_a_changed_signature_warns(server):
    place(server.repository / "reshaped/1", 1)  # never loaded, so its signature is not known yet
    node = helper.make_node("Relu", ["a"], ["z"])
    other = onnx_file([node], {"a": ["n", 2]}, {"z": ["n", 2]})
    expected = [
        "input 'a' is FP32 [-1, 2], but was FP32 [-1, 1] in version 1",
        "output 'y' of version 1 is gone",
        "output 'z', FP32 [-1, 2], is new since version 1",
    ]
    assert server.http.put(f"{MODELS}/reshaped", content=other, **STAGE).json()["warnings"] == expected
    assert server.http.post(f"{MODELS}/reshaped/promote").json()["warnings"] == expected
    assert server.http.put(f"{MODELS}/reshaped", content=other).json()["warnings"] == []


def test_the_commands_and_both_clients_stage_and_promote(server, tmp_path):
    def command(*words):
        code, out, err = run_command(*words, "--url", server.url)
        assert not code, err
        return out, err

    put_times(server, "typed", 1)
    (tmp_path / "typed.onnx").write_bytes(reshaping([-1]))
    out, err = command("push", tmp_path / "typed.onnx", "--stage")
    assert "version 2 is staged" in out
    assert err == "warning: output 'y' is FP32 [-1], but was FP32 [-1, 1] in version 1\n"
    assert [line.split()[1] for line in command("ls")[0].splitlines() if "typed " in line and "staged" in line] == ["2"]
    assert command("promote", "typed") == ("typed version 2 is being served\n", err)

    async def stage_and_promote():
        async with bytemill.AsyncClient(server.url) as remote:
            staged = await remote.put_layer("typed", "gemm_f16", tensors={"weight": np.float32([[3]])}, stage=True)
            return staged, len(staged.warnings), factor_of(server, "typed"), await remote.promote("typed", version=3)

    assert asyncio.run(stage_and_promote()) == ("3", 1, 1, "3")
    assert factor_of(server, "typed") == 3


@pytest.mark.parametrize("flag", ["--pin", "--preload"])
def test_readiness_follows_a_model_that_is_named(start_server, tmp_path, flag):
    def is_ready():
        return server.http.get("/v2/health/ready").is_success

    write(tmp_path / "m/1", HOPELESS)
    server = start_server(flag, "m", repository=tmp_path, wait=False)
    eventually(lambda: "can answer no request" in server.log())
    assert not is_ready()
    server.http.put(f"{MODELS}/m", content=onnx_times(2)).raise_for_status()
    eventually(is_ready)
    shutil.rmtree(tmp_path / "m")
    eventually(lambda: not is_ready())
    assert (metric(server, "ready"), metric(server, "resident_models")) == (0, 0)
