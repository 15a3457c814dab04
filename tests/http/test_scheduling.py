"""One compute thread is kept busy, so that what arrives meanwhile is known to wait."""

import json
import select
import signal
import socket
from contextlib import closing
from itertools import pairwise

import numpy as np
import pytest
from onnx import TensorProto, helper

import bytemill
from tests.http.calls import (
    Pending,
    connection_to,
    in_flight,
    metric,
    occupy,
    onnx_file,
    place,
    refused,
    slow_feeds,
    slow_layer,
)
from tests.servers import eventually

RNG = np.random.default_rng(0)
DENSE = bytemill.GemmF16(RNG.standard_normal((1024, 2048), np.float32))


def dynamic_quantization():
    nodes = [
        helper.make_node("DynamicQuantizeLinear", ["a"], ["q", "scale", "zero"]),
        helper.make_node("MatMulInteger", ["q", "w", "zero"], ["sums"]),
        helper.make_node("Cast", ["sums"], ["real"], to=TensorProto.FLOAT),
        helper.make_node("Mul", ["real", "scale"], ["y"]),
    ]
    weight = np.random.default_rng(1).integers(-128, 128, (1024, 2048), np.int8)
    return onnx_file(nodes, {"a": ["n", 1024]}, {"y": ["n", 2048]}, w=weight)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scheduled")
    for name, layer in {"slow": slow_layer(), "dense": DENSE, "dynamic": 1}.items():
        place(folder / name / "1", layer)
    (folder / "dynamic/1/model.onnx").write_bytes(dynamic_quantization())
    return folder


@pytest.fixture(scope="module")
def one_core(start_module_server, repository):
    return start_module_server("--threads", 1, "--preload", "all", "--max-queue", 16, repository=repository)


def answered(pending):
    return bool(select.select([pending.connection.sock], [], [], 0)[0])


def all_at_once(server, model, requests):
    """Each request's result, and how many runs they took. The server is paused, so that they arrive together."""
    for feeds in requests:  # planning a new shape would let some start before the others
        Pending(server, model, feeds).result()
    before = metric(server, "batch_size_count", model=model)
    connections = [connection_to(server) for _ in requests]
    for connection in connections:  # new ones are accepted one to a turn of the event loop
        connection.request("GET", "/v2/health/live")
        connection.getresponse().read()
    server.process.send_signal(signal.SIGSTOP)
    try:
        pending = [Pending(server, model, *pair) for pair in zip(requests, connections, strict=True)]
    finally:
        server.process.send_signal(signal.SIGCONT)
    return [one.result() for one in pending], metric(server, "batch_size_count", model=model) - before


def test_waiting_requests_merge_and_keep_their_bits(one_core):
    requests = [{"a": RNG.standard_normal((rows, 1024), np.float32)} for rows in (1, 3, 2, 1, 0, 4, 1, 2, 1, 1)]
    results, runs = all_at_once(one_core, "dense", [*requests, {"a": np.zeros((1, 5), np.float32)}])
    assert results.pop()[0] == 400
    for feeds, (_, y) in zip(requests, results, strict=True):
        assert y.tobytes() == DENSE(feeds["a"]).tobytes()
    assert runs < len(requests)


def test_tiny_requests_merge_too_and_a_bad_one_fails_alone(one_core):
    pool = bytemill.SequencePool("sum")
    place(one_core.repository / "tiny/1", pool)
    requests = [{"x": RNG.standard_normal((n, 3), np.float32), "offsets": np.int64([0, 1, n])} for n in range(1, 9)]
    results, runs = all_at_once(one_core, "tiny", requests)
    assert [y.tobytes() for _, y in results] == [pool(**feeds).tobytes() for feeds in requests]
    assert runs < len(requests)
    requests[3]["offsets"][1] = 99
    results, _ = all_at_once(one_core, "tiny", requests)
    assert [status for status, _ in results] == [200] * 3 + [400] + [200] * 4


def test_dynamic_quantization_never_merges(one_core, repository):
    model = bytemill.load(repository / "dynamic/1/model.onnx")
    requests = [{"a": RNG.standard_normal((1, 1024), np.float32) * scale} for scale in range(1, 9)]
    results, runs = all_at_once(one_core, "dynamic", requests)
    for feeds, (_, y) in zip(requests, results, strict=True):
        assert y.tobytes() == model.run(feeds)["y"].tobytes()
    assert runs == len(requests)


def test_a_slow_model_holds_up_neither_a_fast_one_nor_health(one_core):
    slow = [occupy(one_core, 0.5), Pending(one_core, "slow", slow_feeds(0.5))]
    for _ in range(3):
        assert Pending(one_core, "dense", {"a": np.ones((2, 1024), np.float32)}).result()[0] == 200
        assert one_core.http.get("/v2/health/ready").is_success
    assert not answered(slow[1])
    assert [one.result()[0] for one in slow] == [200, 200]


def health_checks_during(server, method, path, body):
    """How many are answered between a request's last byte and its reply."""
    with closing(connection_to(server)) as connection:
        connection.request(method, path, body)
        count = 0
        while not select.select([connection.sock], [], [], 0)[0]:
            count += server.http.get("/v2/health/live").is_success
        assert connection.getresponse().status == 200
    return count


def test_health_answers_while_a_large_body_is_parsed(one_core):
    place(one_core.repository / "largest/1", bytemill.MaxPool([-1], input_dtype="uint8"))
    assert one_core.http.get("/v2/models/largest/ready").is_success
    # Integers written as floats take the parser's slowest path.
    tensor = {"name": "x", "datatype": "UINT8", "shape": [1, 2**19, 1], "data": [1.0] * 2**19}
    assert health_checks_during(one_core, "POST", "/v2/models/largest/infer", json.dumps({"inputs": [tensor]})) > 10


def test_health_answers_while_a_model_packs(one_core):
    names = ["a", *map(str, range(1000)), "y"]
    nodes = [helper.make_node("MatMul", [a, "w"], [y]) for a, y in pairwise(names)]
    deep = onnx_file(nodes, {"a": [1, 64]}, {"y": [1, 64]}, w=np.eye(64, dtype=np.float32))
    (one_core.repository / "deep/1").mkdir(parents=True)
    (one_core.repository / "deep/1/model.onnx").write_bytes(deep)
    assert health_checks_during(one_core, "GET", "/v2/models/deep/ready", None) > 5


def test_work_is_dropped_when_its_deadline_passes_or_its_client_leaves(one_core):
    runs = metric(one_core, "batch_size_sum", model="slow")
    running = occupy(one_core, 1)
    status, message = Pending(one_core, "slow", slow_feeds(0.5), timeout=20_000).result()
    assert (status, "20000 microseconds" in message) == (503, True)
    leaver = Pending(one_core, "slow", slow_feeds(0.5))
    in_flight(one_core, 2)
    leaver.connection.close()
    eventually(lambda: metric(one_core, "errors_total", model="slow", cause="client_left") == 1)
    assert running.result()[0] == 200
    assert Pending(one_core, "slow", slow_feeds(0)).result()[0] == 200
    assert metric(one_core, "batch_size_sum", model="slow") == runs + 2
    assert metric(one_core, "errors_total", model="slow", cause="timeout") == 1


def test_overload_is_refused_before_the_body_and_spares_other_models(one_core):
    head = b"POST /v2/models/slow/infer HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100\r\n\r\n"
    held = [socket.create_connection(("127.0.0.1", one_core.port), timeout=30) for _ in range(13)]
    try:
        for connection in held[:12]:  # one model's share of 16
            connection.sendall(head)
        in_flight(one_core, 12)
        held[12].sendall(head)
        assert held[12].recv(4096).startswith(b"HTTP/1.1 503")
        refused(one_core.http.post("/v2/models/slow/infer", content=bytes(2**22)), 503, "overloaded")
        assert Pending(one_core, "dense", {"a": np.ones((1, 1024), np.float32)}).result()[0] == 200
        assert metric(one_core, "errors_total", model="slow", cause="overloaded") == 2
    finally:
        for connection in held:
            connection.close()
    in_flight(one_core, 0)


def test_sigterm_finishes_what_was_accepted(start_server, repository):
    server = start_server("--threads", 1, "--preload", "slow", repository=repository)
    accepted = [occupy(server, 0.6), Pending(server, "slow", slow_feeds(0.6))]
    in_flight(server, 2)
    server.process.terminate()
    eventually(lambda: "draining" in server.log())
    refused(server.http.get("/v2/health/ready"), 503, "shutting down")
    assert server.http.get("/v2/health/live").is_success
    assert Pending(server, "slow", slow_feeds(0)).result()[0] == 503
    assert [one.result()[0] for one in accepted] == [200, 200]
    assert server.process.wait(30) == 0
    assert not list(server.log_path.parent.glob("bytemill-*"))


def test_the_drain_has_a_delay_and_a_deadline(start_server, repository):
    flags = ("--drain-delay", "1s", "--drain-timeout", "100ms", "--threads", 1, "--preload", "slow,dense")
    server = start_server(*flags, "--max-request-work", "1e15", repository=repository)
    endless = occupy(server, 4)
    server.process.terminate()
    eventually(lambda: "draining" in server.log())
    assert Pending(server, "dense", {"a": np.ones((1, 1024), np.float32)}).result()[0] == 200
    status, message = endless.result()
    assert (status, "stopped" in message) == (503, True)
    assert server.process.wait(30) == 0
