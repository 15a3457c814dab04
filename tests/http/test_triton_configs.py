"""What a Triton configuration changes, from `config.pbtxt` and from the load route."""

import json

import numpy as np
import pytest
import tritonclient.http as triton
from onnx import helper

from tests.http.calls import ONE, client, factor_of, index_of, onnx_file, put_times, refused, times
from tests.servers import eventually

MODELS = "/v2/repository/models"
LABELS = ["cat", "café", "c\u2028a\x0ct"]
IMAGE = np.float32([1, 3, 2]).reshape(3, 1, 1) * np.ones((3, 2, 2), np.float32)


def add(server, name, config, batch="n", labels=None):
    """A model whose scores, [batch, 3, 1, 1], are the means of an image's channels."""
    pool = helper.make_node("GlobalAveragePool", ["x"], ["y"])
    content = onnx_file([pool], {"x": [batch, 3, 2, 2]}, {"y": [batch, 3, 1, 1]})
    server.http.put(f"{MODELS}/{name}", content=content).raise_for_status()
    (server.repository / name / "labels.txt").write_bytes(labels or "\r\n".join(LABELS).encode("utf-8-sig"))
    (server.repository / name / "config.pbtxt").write_bytes(config if isinstance(config, bytes) else config.encode())


def load(server, name, config):
    return server.http.post(f"{MODELS}/{name}/load", json={"parameters": {"config": json.dumps(config)}})


def classify(server, name, images):
    with client(server) as remote:
        return remote.infer(name, {"x": images}, outputs=["y"], classification=2)["y"].tolist()


UNBATCHED = """platform: "onnxruntime_onnx" max_batch_size: 0
input [{ name: "x" format: FORMAT_NCHW dims: [3, 2, 2] reshape { shape: [1, 3, 2, 2] } }]
output [{ name: "y" dims: [3] reshape { shape: [1, 3, 1, 1] } label_filename: "labels.txt" }]"""
BATCHED = """backend: "onnxruntime" max_batch_size: 4
input [{ name: "x" format: FORMAT_NCHW dims: [3, 2, 2] }]
output [{ name: "y" dims: [3] reshape { shape: [3, 1, 1] } label_filename: "labels.txt" }]"""
ONLY_LABELS = 'output { name: "y" dims: [3] label_filename: "labels.txt" }'
BEST = [f"3.0:1:{LABELS[1]}".encode(), f"2.0:2:{LABELS[2]}".encode()]


@pytest.mark.parametrize(("config", "batch", "most"), [(UNBATCHED, 1, 0), (BATCHED, "n", 4)], ids=["0", "4"])
def test_what_tritons_image_client_asks(server, config, batch, most):
    add(server, name := f"image-{most}", config, batch)
    free, images = ([-1], np.stack([IMAGE] * 2)) if most else ([], IMAGE)
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as remote:
        metadata, config = remote.get_model_metadata(name), remote.get_model_config(name)
        assert (metadata["inputs"][0]["shape"], metadata["outputs"][0]["shape"]) == ([*free, 3, 2, 2], [*free, 3])
        (x,), (y,) = config["input"], config["output"]
        assert (config["max_batch_size"], x["format"], x["dims"], y["dims"]) == (most, "FORMAT_NCHW", [3, 2, 2], [3])
        assert y["reshape"] == {"shape": [3, 1, 1] if most else [1, 3, 1, 1]}
        tensor = triton.InferInput("x", list(images.shape), "FP32").set_data_from_numpy(images)
        best = remote.infer(name, [tensor], outputs=[triton.InferRequestedOutput("y", class_count=2)]).as_numpy("y")
        assert best.tolist() == ([BEST] * 2 if most else BEST)
        assert remote.infer(name, [tensor]).as_numpy("y").tolist() == ([[1, 3, 2]] * 2 if most else [1, 3, 2])
        remote.load_model(name, config=json.dumps(config))
        assert remote.get_model_config(name) == config


def test_the_files_own_shapes_are_still_accepted(server):
    add(server, "own-0", UNBATCHED, batch=1)
    add(server, "own-4", BATCHED)
    with client(server) as remote:
        assert remote.infer("own-0", {"x": IMAGE[None]})["y"].shape == (1, 3, 1, 1)
        assert remote.infer("own-4", {"x": np.stack([IMAGE] * 9)})["y"].shape == (9, 3)


def test_only_a_stated_max_batch_size_changes_anything(server):
    add(server, "unstated", ONLY_LABELS)
    images = np.stack([IMAGE, IMAGE / 4])
    before = server.http.get("/v2/models/unstated/config").json()
    assert before["output"] == [{"name": "y", "data_type": "TYPE_FP32", "dims": [-1, 3, 1, 1]}]
    assert np.shape(classify(server, "unstated", images)) == (2, 2)
    load(server, "unstated", {"maxBatchSize": 0}).raise_for_status()
    assert classify(server, "unstated", images) == BEST
    server.http.post(f"{MODELS}/unstated/load").raise_for_status()
    assert server.http.get("/v2/models/unstated/config").json() == before


@pytest.mark.parametrize(
    ("config", "versions"),
    [
        ({"versionPolicy": {"latest": {"numVersions": 2}}}, ["2", "3"]),
        ({"version_policy": {"latest": {"numVersions": "2"}, "all": None}}, ["2", "3"]),
        ({"versionPolicy": {"latest": {"num_versions": 1.0}}}, ["3"]),
        ({"versionPolicy": {"specific": {"versions": ["1"]}}}, ["1"]),
        ({"versionPolicy": None}, ["1", "2", "3"]),
    ],
)
def test_the_load_route_reads_protobufs_json(server, config, versions):
    for factor in (1, 2, 3):
        put_times(server, "spelled", factor)
    try:
        load(server, "spelled", config).raise_for_status()
        assert server.http.get("/v2/models/spelled").json()["versions"] == versions
        assert factor_of(server, "spelled") == int(versions[-1])
    finally:
        server.http.delete(f"{MODELS}/spelled")


def test_a_load_that_cannot_be_honoured_changes_nothing(server):
    put_times(server, "steady", 1)
    for config, status, word in [
        ({"versionPolicy": {"specific": {"versions": [9]}}}, 404, "version_policy"),
        ({"versionPolicy": {"all": {}}, "version_policy": {"all": {}}}, 400, "same key"),
        ({"backend": "python"}, 400, "python"),
        ({"defaultModelFilename": "other.onnx"}, 400, "config.pbtxt"),
        ({"maxBatchSize": -1}, 400, "max_batch_size"),
    ]:
        refused(load(server, "steady", config), status, word)
        assert factor_of(server, "steady") == 1


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (b'backend: "python"', ["backend 'python'"]),
        (b'backend: "onnxruntime" platform: "ensemble"', ["platform 'ensemble'"]),
        (b'backend: "openvino"', ["backend 'openvino'"]),
        ('name: "m"'.encode("utf-16"), ["config.pbtxt", "UTF-8"]),
        ("# Müller".encode("cp1252"), ["config.pbtxt", "UTF-8"]),
    ],
)
def test_a_config_that_cannot_be_honoured_closes_the_model(server, config, words):
    add(server, "closed", config)
    try:
        row = index_of(server, "closed")["1"]
        assert row["state"] == "UNAVAILABLE"
        refused(server.http.post("/v2/models/closed/infer", json=ONE), 503, row["reason"], *words)
        refused(server.http.put("/v2/repository/layers/closed", json=times(1)), 400, *words)
    finally:
        server.http.delete(f"{MODELS}/closed").raise_for_status()


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_labels_in_another_encoding_are_left_out_with_one_warning(server, encoding):
    text = "cat\ndog\ncow" if encoding == "utf-16-le" else "cat\ncafé\ncow"
    add(server, encoding, ONLY_LABELS, labels=text.encode(encoding))
    assert [classify(server, encoding, IMAGE[None]) for _ in range(2)] == [[[b"3.0:1", b"2.0:2"]]] * 2
    (warning,) = eventually(lambda: [line for line in server.log().splitlines() if f"/{encoding}/labels.txt" in line])
    assert "save it with the encoding UTF-8" in warning
    (server.repository / encoding / "labels.txt").write_text("\r".join(LABELS) + "\r")
    assert classify(server, encoding, IMAGE[None]) == [BEST]
