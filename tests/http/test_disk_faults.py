"""A server whose repository is half copied, misnamed, or cannot be read."""

import os
import resource
import threading
import time
from contextlib import contextmanager

import numpy as np
import onnx
import pytest
from onnx import helper

from tests.http.calls import ONE, factor_of, index_of, metric, onnx_file, onnx_times, place, put_times, refused
from tests.servers import eventually

WIDTH = 2048


def files_of(factor, folder, weights):
    """A model that multiplies by `factor` only if all of its weights are there, as its files' contents by name."""
    nodes = [helper.make_node("MatMul", ["a", "w"], ["b"]), helper.make_node("ReduceMean", ["b"], ["y"], axes=[1])]
    content = onnx_file(nodes, {"a": ["n", 1]}, {"y": ["n", 1]}, w=np.full((1, WIDTH), factor, np.float32))
    if weights is None:
        return {"model.onnx": content}
    (folder / weights).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(onnx.load_from_string(content), folder / "model.onnx", save_as_external_data=True, location=weights)
    return {name: (folder / name).read_bytes() for name in ("model.onnx", weights)}


@pytest.mark.parametrize("weights", [None, "model.onnx.data", "parts/weights.bin"])
def test_a_copy_that_sets_the_size_first_and_stalls(server, tmp_path, weights):
    name = f"stalled-{len(weights or '')}"
    put_times(server, name, 1)
    folder, files = server.repository / name / "2", files_of(2, tmp_path, weights)
    last, content = files.popitem()
    (folder / last).parent.mkdir(parents=True)
    for file in files:
        (folder / file).write_bytes(files[file])
    with (folder / last).open("wb", buffering=0) as copy:
        copy.truncate(len(content))
        copy.write(content[:1000])
        copy.seek(len(content) - 1000)
        copy.write(content[-1000:])  # a model file now parses
        time.sleep(1.2)
        assert "still being written" in eventually(lambda: index_of(server, name)["2"]["reason"].partition("not ch")[0])
        refused(server.http.post(f"/v2/models/{name}/versions/2/infer", json=ONE), 503, "still being written")
        assert factor_of(server, name) == 1
        copy.seek(0)
        copy.write(content)
    assert eventually(lambda: (factor := factor_of(server, name)) != 1 and factor) == 2
    assert metric(server, "load_failures_total", model=name) == 0


def test_a_file_that_keeps_changing_is_not_served(server, tmp_path):
    """It has no holes, and is closed between writes. Only its times show the copy."""
    place(server.repository / "changing/1", 1)
    folder, files = server.repository / "changing/2", files_of(2, tmp_path, "model.onnx.data")
    folder.mkdir()
    (folder / "model.onnx").write_bytes(files["model.onnx"])
    (folder / "model.onnx.data").write_bytes(bytes(4 * WIDTH))
    with under_writes(folder / "model.onnx.data") as longest_pause:
        answers = {factor_of(server, "changing") for _ in range(3)}
    assert answers == {1} or longest_pause() >= 1  # a machine that stalls the writer for so long ends the copy
    (folder / "model.onnx.data").write_bytes(files["model.onnx.data"])
    eventually(lambda: factor_of(server, "changing") == 2)


def test_a_first_request_waits_for_files_that_are_new(server, tmp_path):
    files_of(3, server.repository / "fresh/1", "weights.bin")
    time.sleep(0.3)
    os.utime(server.repository / "fresh/1/weights.bin")
    with (server.repository / "fresh/1/training.log").open("w"):  # no file of the model's
        assert factor_of(server, "fresh") == 3


@contextmanager
def under_writes(path):
    times, stop = [time.monotonic()], threading.Event()

    def write():
        while not stop.wait(0.05):
            with path.open("r+b") as file:
                file.write(b"\0")
            times.append(time.monotonic())

    writer = threading.Thread(target=write)
    writer.start()
    try:
        yield lambda: max(np.diff(times))
    finally:
        stop.set()
        writer.join()
        times.append(time.monotonic())


def test_with_no_descriptors_left_nothing_is_taken_to_be_gone(start_server):
    server = start_server()
    put_times(server, "loaded", 1), put_times(server, "loaded", 2)
    server.http.post("/v2/repository/models/loaded/rollback").raise_for_status()
    put_times(server, "newer", 1)
    other = start_server(repository=server.repository)
    put_times(other, "newer", 2), put_times(other, "unseen", 3)
    assert server.http.get("/v2/models/newer/stats").is_success  # version 2 is known here, but not loaded

    limits = resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    eventually(lambda: factor_of(server, "loaded") == 1 and "as it was last read" in server.log())
    assert factor_of(server, "loaded") == 1
    for path in ("repository/index", "models/unseen/infer", "models/newer/infer"):
        refused(server.http.post(f"/v2/{path}", json=ONE if "infer" in path else {}), 503, "Too many open files")
    resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, limits)
    eventually(lambda: server.http.get("/v2/models/newer/ready").is_success)
    assert [factor_of(server, name) for name in ("loaded", "newer", "unseen")] == [1, 2, 3]


def test_whatever_looks_like_a_model_is_served_or_listed(start_server, tmp_path):
    served = ["Big.ONNX", "both/1/model.onnx", "shouting/1/NET.ONNX", "twin/1/model.onnx"]
    unserved = {
        "zero/01/model.onnx": ("zero", "01", "1, 2, 3"),
        "zero/0/model.onnx": ("zero", "0", "1, 2, 3"),
        "vee/v1/model.onnx": ("vee", "v1", "1, 2, 3"),
        "both/latest/model.onnx": ("both", "latest", "1, 2, 3"),
        "both/2.onnx": ("both", None, "not in a version's folder"),
        "both/3": ("both", "3", "must be a folder"),
        "copy (1).onnx": ("copy (1)", None, "copy-1"),
        "stats.onnx": ("stats", None, "must match"),
        "Odd.Onnx": ("Odd", None, "ending in .onnx"),
        "twin.onnx": ("twin", None, "hidden by twin"),
        "my model/model.onnx": ("my model", None, "my-model"),
        "empty/config.pbtxt": ("empty", None, "no version"),
        os.fsdecode(b"caf\xe9/1/model.onnx"): ("caf?", "1", "must match"),
    }
    for path in (tmp_path / name for name in [*served, *unserved, "README.md", "docs/notes.txt"]):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"" if path.suffix == ".pbtxt" else onnx_times(7))
    (tmp_path / "dangling.onnx").symlink_to("nowhere")
    expected = {row[:2]: row[2] for row in [*unserved.values(), ("dangling", None, "link")]}

    server = start_server(repository=tmp_path)
    rows = server.http.post("/v2/repository/index").json()
    reasons = {(row["name"], row.get("version")): row["reason"] for row in rows if row["state"] == "UNAVAILABLE"}
    assert reasons.keys() == expected.keys()
    assert all(words in reasons[key] for key, words in expected.items()), reasons
    assert {row["name"]: factor_of(server, row["name"]) for row in rows if row["state"] == "READY"} == dict.fromkeys(
        ["Big", "both", "shouting", "twin"], 7
    )


@pytest.mark.parametrize(
    "damage",
    [lambda text: text[:-1] + ",}", lambda text: "", lambda text: text.replace("[2]", '"2"')],
    ids=["comma", "empty", "type"],
)
def test_a_damaged_state_file_serves_nothing_and_is_not_written_over(server, damage, request):
    name = f"damaged-{request.node.callspec.id}"
    put_times(server, name, 1)
    put_times(server, name, 2, params={"stage": "true"})
    file = server.repository / name / ".bytemill.json"
    sound = file.read_text()
    file.write_text(damage(sound))
    assert all(".bytemill.json is damaged" in row["reason"] for row in index_of(server, name).values())
    refused(server.http.post(f"/v2/models/{name}/infer", json=ONE), 503, ".bytemill.json is damaged")
    model = f"/v2/repository/models/{name}"
    for action in ("load", "unload", "promote", "rollback", "versions/1/rollback"):
        assert not server.http.post(f"{model}/{action}").is_success
    refused(server.http.delete(f"{model}/versions/2"), 400, "damaged")
    refused(server.http.put(model, content=onnx_times(3)), 400, "damaged")
    assert file.read_text() == damage(sound)
    file.write_text(sound, "utf-8-sig")  # repaired, by an editor that adds a byte order mark
    assert (index_of(server, name)["2"]["staged"], factor_of(server, name)) == (True, 1)
