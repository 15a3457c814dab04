import gzip
import json
import re
import subprocess
import zlib
from pathlib import Path

import numpy as np
import pytest
from onnx import helper

from bytemill.layers.operators import OPERATORS
from bytemill.serving.examples import EDGES_REQUEST, LAYER_REQUESTS
from bytemill.wire import HEADER_LENGTH, decode_message, dtype_of, encode_message
from tests.http.calls import ONE, client, onnx_file, put_times, refused, times

CASES = json.loads((Path(__file__).parents[1] / "cases.json").read_text())
EDGES, LUMA = "/v2/models/edges/infer", "/v2/models/luma/infer"
EDGES_BODY = json.dumps(EDGES_REQUEST).encode()


def array(tensor):
    return np.array(tensor["data"], dtype_of(tensor["datatype"])).reshape(tensor["shape"])


def send(server, method, path, document, key, binary):
    if not binary:
        return server.http.request(method, path, json=document)
    tensors = {tensor["name"]: array(tensor) for tensor in document[key]}
    body, length = encode_message(document, key, tensors, tensors)
    return server.http.request(method, path, content=body, headers={HEADER_LENGTH: str(length or len(body))})


def outputs_of(reply):
    assert reply.status_code == 200, reply.text
    length = reply.headers.get(HEADER_LENGTH)
    return decode_message(reply.content, length and int(length), "outputs", reply=True).tensors


@pytest.mark.parametrize("binary", [False, True], ids=["json", "binary"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_conformance_cases(server, case, binary):
    name = f"case-{CASES.index(case)}"
    reply = send(server, "PUT", f"/v2/repository/layers/{name}", case["layer"], "tensors", binary)
    if reply.is_success:
        request = {"inputs": case["inputs"], "parameters": {"binary_data_output": binary}}
        reply = send(server, "POST", f"/v2/models/{name}/infer", request, "inputs", binary)
    if "refused_naming" in case:
        refused(reply, 400, case["refused_naming"])
    else:
        y, expected = outputs_of(reply)["y"], array(case["y"])
        assert (y.dtype, y.shape, y.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())


def test_the_printed_curl_line_works(server):
    (line,) = re.findall(r"^ *(curl .*)", server.log(), re.MULTILINE)
    printed = subprocess.check_output(["sh", "-c", f"{line} --silent --noproxy '*'"])
    assert json.loads(printed) == {
        "model_name": "edges",
        "model_version": "1",
        "outputs": [{"name": "y", "datatype": "INT32", "shape": [1, 1, 2, 2], "data": [40, 0, 40, 0]}],
    }


def test_every_operator_has_an_example(server):
    assert {request["op"] for request in LAYER_REQUESTS.values()} == set(OPERATORS)
    image = np.uint8([[0, 10], [20, 90]]).reshape(1, 2, 2, 1)
    with client(server) as remote:
        assert remote.infer("brightest", {"x": image})["y"].item() == 90
        assert remote.infer("thumbnail", {"x": image})["y"].item() == 30
        assert remote.infer("luma", {"a": np.ones((1, 3), np.float32)})["y"].item() == pytest.approx(1, abs=1e-3)
        baskets = {"indices": np.int64([0, 2, 2, 1]), "offsets": np.int64([0, 3, 4])}
        assert remote.infer("basket", baskets)["y"].tolist() == [[201], [10]]
        assert remote.infer("smooth", {"x": np.float32([[[0], [8], [0]]])})["y"].item() == 4
        for dtype in (np.int32, np.int64):
            feeds = {"x": np.float32([[1], [3], [7]]), "offsets": np.array([0, 2, 3], dtype)}
            assert remote.infer("sentence_mean", feeds)["y"].tolist() == [[2], [7]]


def test_a_reply_echoes_ids_and_says_where_the_time_went(server):
    reply = server.http.post(
        EDGES, json={**EDGES_REQUEST, "id": "é\n", "model_name": "x"}, headers={"X-Request-Id": "r1"}
    )
    assert (reply.json()["id"], reply.headers["x-request-id"]) == ("é\n", "r1")
    spans = {name: float(ms) for name, ms in re.findall(r"(\w+);dur=([\d.]+)", reply.headers["server-timing"])}
    assert list(spans) == ["decode", "queue", "compute", "encode", "total"]
    assert 0 < spans["compute"] < spans["total"]
    made = {server.http.get("/v2", headers={"X-Request-Id": "a b"}).headers["x-request-id"] for _ in range(2)}
    assert len(made - {"a b"}) == 2


@pytest.mark.parametrize(
    ("coding", "body"),
    [
        ("gzip", gzip.compress(EDGES_BODY)),
        ("GZIP", gzip.compress(EDGES_BODY[:9]) + gzip.compress(EDGES_BODY[9:])),
        ("deflate", zlib.compress(EDGES_BODY + b" " * 2**19)),
        ("identity", EDGES_BODY),
    ],
    ids=["gzip", "joined", "deflate", "identity"],
)
def test_compressed_and_chunked_bodies(server, coding, body):
    for content in (body, iter([body[:7], body[7:]])):
        reply = server.http.post(EDGES, content=content, headers={"Content-Encoding": coding})
        assert outputs_of(reply)["y"].ravel().tolist() == [40, 0, 40, 0]


@pytest.mark.parametrize(
    ("coding", "body", "word"),
    [("gzip", EDGES_BODY, "header"), ("gzip", gzip.compress(EDGES_BODY)[:-4], "ends early"), ("br", b"{}", "br")],
    ids=["plain", "truncated", "unknown"],
)
def test_damaged_compression_is_refused(server, coding, body, word):
    refused(server.http.post(EDGES, content=body, headers={"Content-Encoding": coding}), 400, word)


@pytest.mark.parametrize(
    ("accepted", "noisy", "used"),
    [
        ("gzip, deflate", False, None),
        ("gzip", False, "gzip"),
        ("deflate", False, "deflate"),
        ("gzip", True, None),
        ("gzip, identity;q=0", True, "gzip"),
    ],
)
def test_a_reply_is_compressed_only_where_that_pays_or_the_client_insists(server, accepted, noisy, used):
    data = np.random.default_rng(0).random(2997).tolist() if noisy else [0] * 2997
    for binary in (False, True):
        tensor = {"name": "a", "datatype": "FP32", "shape": [999, 3], "data": data}
        request = {"inputs": [tensor], "parameters": {"binary_data_output": binary}}
        reply = server.http.post(LUMA, json=request, headers={"Accept-Encoding": accepted})
        assert reply.headers.get("content-encoding") == used
        assert outputs_of(reply)["y"].shape == (999, 1)


def test_a_large_json_request_gets_the_bits_of_a_binary_one(server):
    a = np.random.default_rng(0).standard_normal((30_000, 3), np.float32)
    request = {"inputs": [{"name": "a", "datatype": "FP32", "shape": a.shape, "data": a.tolist()}]}
    with client(server) as remote:
        assert np.array_equal(
            outputs_of(server.http.post(LUMA, json=request))["y"], remote.infer("luma", {"a": a})["y"]
        )


def test_a_raw_body_is_the_only_input(server):
    def raw(path, body):
        return server.http.post(path, content=body, headers={HEADER_LENGTH: "0"})

    assert outputs_of(raw(LUMA, bytes(24)))["y"].tolist() == [[0], [0]]
    refused(raw(LUMA, bytes(25)), 400, "25 bytes")
    refused(raw(EDGES, bytes(9)), 400, "free axes")
    refused(raw("/v2/models/sentence_mean/infer", bytes(8)), 400, "one input")


def test_floats_that_are_not_finite_are_spelled_out(server):
    put_times(server, "same", 1)
    body, length = encode_message({}, "inputs", {"a": np.float32([[np.nan], [np.inf], [-np.inf]])}, ["a"])
    reply = server.http.post("/v2/models/same/infer", content=body, headers={HEADER_LENGTH: str(length)})
    assert '"data":[NaN,Infinity,-Infinity]' in reply.text
    refused(server.http.post("/v2/models/same/infer", content=json.dumps(ONE).replace("[1]}", "[NaN]}")), 400, "binary")


def test_outputs_are_chosen_by_name_each_in_its_own_form(server):
    nodes = [helper.make_node("Relu", ["a"], ["relu"]), helper.make_node("Add", ["a", "a"], ["twice"])]
    model = onnx_file(nodes, {"a": ["n", 1]}, {"relu": ["n", 1], "twice": ["n", 1]})
    server.http.put("/v2/repository/models/pair", content=model).raise_for_status()
    assert list(outputs_of(server.http.post("/v2/models/pair/infer", json=ONE))) == ["relu", "twice"]
    outputs = [{"name": "twice", "parameters": {"binary_data": False}}, {"name": "relu"}]
    request = {**ONE, "outputs": outputs, "parameters": {"binary_data_output": True}}
    reply = server.http.post("/v2/models/pair/infer", json=request)
    assert json.loads(reply.content[:-4])["outputs"] == [
        {"name": "twice", "datatype": "FP32", "shape": [1, 1], "data": [2.0]},
        {"name": "relu", "datatype": "FP32", "shape": [1, 1], "parameters": {"binary_data_size": 4}},
    ]
    assert reply.content[-4:] == np.float32(1).tobytes()


def test_classification_with_labels(server):
    model = onnx_file([helper.make_node("Relu", ["a"], ["y"])], {"a": ["n", 3]}, {"y": ["n", 3]})
    server.http.put("/v2/repository/models/pets", content=model).raise_for_status()
    request = {
        "inputs": [{"name": "a", "datatype": "FP32", "shape": [2, 3], "data": [0.1, 3, 2, 5, 4, 5]}],
        "outputs": [{"name": "y", "parameters": {"classification": 2}}],
    }
    (output,) = server.http.post("/v2/models/pets/infer", json=request).json()["outputs"]
    assert output == {"name": "y", "datatype": "BYTES", "shape": [2, 2], "data": ["3.0:1", "2.0:2", "5.0:0", "5.0:2"]}
    (server.repository / "pets/labels.txt").write_bytes("\ufeffcat\r\ndog\r\n".encode())
    (server.repository / "pets/config.pbtxt").write_text('output [{name: "y" label_filename: "labels.txt"}]')
    server.http.post("/v2/repository/models/pets/load").raise_for_status()
    (output,) = server.http.post("/v2/models/pets/infer", json=request).json()["outputs"]
    assert output["data"] == ["3.0:1:dog", "2.0:2", "5.0:0:cat", "5.0:2"]


def edges_with(**changes):
    return {"inputs": [EDGES_REQUEST["inputs"][0] | changes]}


@pytest.mark.parametrize(
    ("body", "word"),
    [
        ({}, "missing"),
        (edges_with(name="image"), "image"),
        (edges_with(datatype="INT8"), "datatype INT8; it must be UINT8"),
        (edges_with(shape=[3, 4]), "shape"),
        (edges_with(shape=[1, 2, 6, 1]), "kernel"),
        (edges_with(data=[256] * 12), "256"),
        (edges_with(data=[0.5] * 12), "0.5"),
        (edges_with(data=["1"] * 12), '"1"'),
        (edges_with(data=[None] * 12), "null"),
        (edges_with(datatype="BYTES", data=["a"] * 12), "datatype BYTES; it must be UINT8"),
        (edges_with(parameters={"shared_memory_region": "r"}), "shared_memory_region"),
        ({"inputs": EDGES_REQUEST["inputs"] * 2}, "repeated"),
        (EDGES_REQUEST | {"id": 7}, "id"),
        (EDGES_REQUEST | {"outputs": {}}, "array"),
        (EDGES_REQUEST | {"outputs": ["y"]}, "name"),
        (EDGES_REQUEST | {"outputs": [{"name": "z"}]}, "'z'"),
        (EDGES_REQUEST | {"outputs": [{"name": "y"}] * 2}, "repeated"),
        (EDGES_REQUEST | {"outputs": [{"name": "y", "parameters": {"classification": -1}}]}, "classification"),
        (EDGES_REQUEST | {"outputs": [{"name": "y", "parameters": {"shared_memory_offset": 0}}]}, "shared_memory"),
        (EDGES_REQUEST | {"parameters": {"binary_data_output": "yes"}}, "binary_data_output"),
        (EDGES_REQUEST | {"parameters": {"timeout": 0.5}}, "timeout"),
        ([], "object"),
    ],
)
def test_bad_requests(server, body, word):
    refused(server.http.post(EDGES, json=body), 400, word)


@pytest.mark.parametrize("length", ["-1", "ten", "999999", "9" * 5000], ids=lambda text: text[:6])
def test_bad_header_lengths(server, length):
    refused(server.http.post(EDGES, content=EDGES_BODY, headers={HEADER_LENGTH: length}), 400, HEADER_LENGTH)


@pytest.mark.parametrize(
    ("body", "word"),
    [
        ({}, "op"),
        ({"op": "softmax"}, "gemm_f16"),
        ({"op": "gemm_f16"}, "weight"),
        (times(1) | {"attributes": {"rulu": True}}, "rulu"),
        (times(1) | {"attributes": {"relu": "no"}}, "relu"),
        (times(1) | {"attributes": []}, "attributes"),
        (times(1) | {"attribute": {}}, "'attribute'"),
    ],
)
def test_a_bad_layer_changes_nothing(server, body, word):
    refused(server.http.put("/v2/repository/layers/never", json=body), 400, word)
    assert not [*server.repository.glob("never"), *server.repository.glob(".bytemill-*")]


@pytest.mark.parametrize("name", ["stats", ".hidden", "a%20b", "a%00", "%2E%2E", "n" * 129, "é"], ids=lambda n: n[:8])
def test_bad_names(server, name):
    for kind in ("layers", "models"):
        refused(server.http.put(f"/v2/repository/{kind}/{name}", json=times(1)), 400, "name")
    refused(server.http.post(f"/v2/models/{name}/infer", json=ONE), 404, "no model")
