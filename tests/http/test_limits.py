"""Requests that are too large, too slow or not HTTP, against a server with small limits and a cap on its memory."""

import http.client
import json
import resource
import time
import zlib
from contextlib import ExitStack

import numpy as np
import pytest

import bytemill
from bytemill.serving.examples import EDGES_REQUEST
from bytemill.wire import HEADER_LENGTH, encode_message
from tests.graph.onnx_files import model_of
from tests.http.calls import Pending, connect, head, in_flight, metric, place, refused, reply_on, slow_layer, times
from tests.servers import eventually

MIB = 2**20
EDGES = "/v2/models/edges/infer"
PIXEL = {"x": np.ones((1, 1, 1, 1), np.uint8)}


@pytest.fixture(scope="module")
def small(start_module_server):
    limits = {"request-size": "4MiB", "model-size": "1MiB", "request-memory": "64MiB", "queue-size": "48MiB"}
    flags = [f"--max-{name}={size}" for name, size in limits.items()]
    server = start_module_server(
        *flags, "--max-request-work=1e10", "--stall-timeout=1", "--keep-alive=1", "--examples", fork=False
    )
    server.http.headers["Connection"] = "close"  # httpx keeps a connection for longer, so reuse would race the close
    for name, pads in {"wide": 2000, "huge": 30_000}.items():  # 16 MB and 3.6 GB from one pixel
        place(server.repository / name / "1", bytemill.Conv(np.ones((1, 1, 1, 1), np.int8), pads=pads))
    place(server.repository / "slow/1", slow_layer())
    cap = server.memory("VmData") + 400 * MIB
    resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (cap, cap))
    yield server
    assert server.http.post(EDGES, json=EDGES_REQUEST).is_success
    assert "unexpected failure" not in server.log()


@pytest.mark.parametrize(
    ("method", "path", "flag"),
    [
        ("POST", EDGES, "--max-request-size"),
        ("PUT", "/v2/repository/layers/m", "--max-request-size"),
        ("POST", "/v2/repository/models/m/load", "--max-request-size"),
        ("PUT", "/v2/repository/models/m", "--max-model-size"),
        ("POST", "/v2/repository/index", "limit"),
    ],
)
def test_a_body_past_its_limit(small, bomb, method, path, flag):
    with connect(small, head(2**40, "Expect: 100-continue", path=path, method=method)) as connection:
        status, document = reply_on(connection)
        assert (status, flag in document["error"], connection.recv(1)) == (413, True, b"")
    for content in (bytes(5 * MIB), iter([bytes(MIB)] * 5)):
        refused(small.http.request(method, path, content=content), 413, flag)
    packed = bomb[:60_000]
    refused(small.http.request(method, path, content=packed, headers={"Content-Encoding": "deflate"}), 413, "inflated")
    assert not list(small.repository.glob(".bytemill-*"))


@pytest.fixture(scope="module")
def bomb():
    """The start of a stream that inflates to a gigabyte."""
    packer = zlib.compressobj()
    first, repeatable = (packer.compress(bytes(MIB)) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    return first + repeatable * 1023


def test_a_gigabyte_of_zeros_is_never_inflated(small, bomb):
    peak = small.memory("VmHWM")
    refused(small.http.post(EDGES, content=bomb, headers={"Content-Encoding": "deflate"}), 413, "inflated")
    assert small.memory("VmHWM") - peak < 32 * MIB


def test_a_layer_past_the_model_limit(small):
    tensors = {"weight": np.ones((1024, 1024), np.float16)}
    body, length = encode_message(times(1), "tensors", tensors, tensors)
    reply = small.http.put("/v2/repository/layers/m", content=body, headers={HEADER_LENGTH: str(length)})
    refused(reply, 413, "--max-model-size")


def test_a_small_request_with_a_huge_output(small):
    status, message = Pending(small, "huge", PIXEL).result()
    assert (status, "--max-request-memory" in message) == (413, True)
    status, message = Pending(small, "slow", {"x": np.zeros((1, 256, 256, 32), np.uint8)}).result()
    assert (status, "--max-request-work" in message) == (413, True)
    status, message = Pending(small, "wide", PIXEL, binary_data_output=False).result()
    assert (status, "binary" in message) == (413, True)
    assert Pending(small, "wide", PIXEL).result()[1].sum() == 1


def test_replies_that_nobody_reads_are_bounded_and_then_dropped(small):
    unread = Pending(small, "wide", PIXEL)
    eventually(lambda: metric(small, "bytes_in_flight") > 16e6)
    status, message = Pending(small, "wide", PIXEL).result()
    assert (status, "overloaded" in message) == (503, True)
    in_flight(small, 0)
    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        unread.result()


def test_bodies_are_bounded_by_bytes_and_stalled_ones_time_out(small):
    before = metric(small, "errors_total", cause="timeout")
    stalled = [connect(small, head(4 * MIB) + b"{") for _ in range(9)]  # one model's share of 48 MiB
    in_flight(small, 9)
    with connect(small, head(MIB)) as connection:
        assert reply_on(connection)[0] == 503
    stalled.append(connect(small, head(999, path="/v2/repository/models/m", method="PUT") + b"half"))
    stalled.append(connect(small, b"POST /v2/models/edges/infer HTTP/1.1\r\nHos"))
    silent = connect(small)
    for connection in stalled:
        with connection:
            status, document = reply_on(connection)
            assert (status, "stalled" in document["error"]) == (408, True)
    with silent:
        assert silent.recv(1) == b""
    in_flight(small, 0)
    assert metric(small, "errors_total", cause="timeout") == before + 10
    assert not list(small.repository.glob(".bytemill-*"))


def test_a_slow_but_steady_upload_is_served(small):
    body = json.dumps(EDGES_REQUEST).encode().ljust(10 * 2048)
    with connect(small, head(len(body))) as connection:
        for start in range(0, len(body), 2048):
            time.sleep(0.2)
            connection.sendall(body[start : start + 2048])
        assert reply_on(connection)[0] == 200


def test_overload_is_refused_before_the_body_and_spares_other_models(start_server):
    server = start_server("--examples", "--max-queue", 16)
    with ExitStack() as held:
        for _ in range(12):  # one model's share of 16
            held.enter_context(connect(server, head(100)))
        in_flight(server, 12)
        assert reply_on(held.enter_context(connect(server, head(100))))[0] == 503
        refused(server.http.post(EDGES, content=bytes(4 * MIB)), 503, "overloaded")
        assert Pending(server, "luma", {"a": np.ones((1, 3), np.float32)}).result()[0] == 200
        assert metric(server, "errors_total", model="edges", cause="overloaded") == 2
    in_flight(server, 0)
    assert metric(server, "errors_total", model="edges", cause="client_left") == 12


def test_a_size_that_comes_from_the_request_is_held_to_the_limits(small):
    model = model_of("(int64[2] n) => (float[] y) { y = ConstantOfShape(n) }")
    assert small.http.put("/v2/repository/models/filled", content=model.SerializeToString()).is_success

    def ask(*shape):
        tensor = {"name": "n", "datatype": "INT64", "shape": [2], "data": shape}
        return small.http.post("/v2/models/filled/infer", json={"inputs": [tensor]})

    refused(ask(2**16, 2**16), 413, "--max-request-memory")
    refused(ask(2, -1), 400, "negative size")
    assert ask(2, 3).json()["outputs"][0]["shape"] == [2, 3]
