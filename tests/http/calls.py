"""Models and requests that the HTTP tests share."""

import http.client
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from prometheus_client.parser import text_string_to_metric_families

import bytemill
from bytemill.wire import HEADER_LENGTH, decode_message, encode_message
from tests.servers import eventually

ONE = {"inputs": [{"name": "a", "datatype": "FP32", "shape": [1, 1], "data": [1]}]}


def times(factor):
    """The PUT of a layer whose answer to ONE is `factor`, which tells versions apart."""
    return {"op": "gemm_f16", "tensors": [{"name": "weight", "datatype": "FP32", "shape": [1, 1], "data": [factor]}]}


def put_times(server, name, factor, **options):
    reply = server.http.put(f"/v2/repository/layers/{name}", json=times(factor), **options)
    assert reply.status_code == 200, reply.text
    return reply.json()["version"]


def factor_of(server, model):
    """`model` may end in /versions/N."""
    reply = server.http.post(f"/v2/models/{model}/infer", json=ONE)
    assert reply.status_code == 200, reply.text
    return reply.json()["outputs"][0]["data"][0]


def place(folder, layer):
    """Save a layer, or one that multiplies by a number, in a version's folder."""
    folder.mkdir(parents=True, exist_ok=True)
    (bytemill.GemmF16(np.float32([[layer]])) if isinstance(layer, int) else layer).save(folder / "model.onnx")
    return folder / "model.onnx"


def onnx_file(nodes, inputs, outputs, **weights):
    """A float32 model's bytes. `inputs` and `outputs` map names to shapes."""
    ends = [
        [helper.make_tensor_value_info(k, TensorProto.FLOAT, v) for k, v in end.items()] for end in (inputs, outputs)
    ]
    graph = helper.make_graph(nodes, "test", *ends, [numpy_helper.from_array(v, k) for k, v in weights.items()])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9).SerializeToString()


def onnx_times(factor):
    node = helper.make_node("MatMul", ["a", "w"], ["y"])
    return onnx_file([node], {"a": ["n", 1]}, {"y": ["n", 1]}, w=np.float32([[factor]]))


def refused(reply, status, *words):
    assert (reply.status_code, reply.headers["content-type"]) == (status, "application/json"), reply.text[:500]
    message = reply.json()["error"]
    assert all(word in message for word in words), message
    assert status != 503 or reply.headers["retry-after"].isdigit()
    return message


def index_of(server, name):
    return {row.get("version"): row for row in server.http.post("/v2/repository/index").json() if row["name"] == name}


def metric(server, name, **labels):
    """The sum of the samples that have these labels."""
    lines = [line for line in server.http.get("/metrics").text.splitlines() if line.startswith(f"bytemill_{name}")]
    samples = (sample for family in text_string_to_metric_families("\n".join(lines)) for sample in family.samples)
    return sum(s.value for s in samples if s.name == f"bytemill_{name}" and labels.items() <= s.labels.items())


def in_flight(server, count):
    eventually(lambda: metric(server, "requests_in_flight") == count)


def client(server):
    return bytemill.Client(server.url)


def connection_to(server):
    return http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)


class Pending:
    """An inference request that has been sent, on a connection of its own, and whose reply can be read later."""

    def __init__(self, server, model, feeds, connection=None, **parameters):
        fields = {"parameters": {"binary_data_output": True, **parameters}}
        body, length = encode_message(fields, "inputs", feeds, feeds)
        self.connection = connection or connection_to(server)
        self.connection.request("POST", f"/v2/models/{model}/infer", body, {HEADER_LENGTH: str(length)})

    def result(self):
        """The status, and the output `y` or the error."""
        reply = self.connection.getresponse()
        body = reply.read()
        self.connection.close()
        if reply.status != 200:
            return reply.status, json.loads(body)["error"]
        return 200, decode_message(body, int(reply.headers[HEADER_LENGTH]), "outputs", reply=True).tensors["y"]


@cache
def slow_layer():
    """Much work for few bytes."""
    return bytemill.Conv(np.random.default_rng(0).integers(-8, 8, (32, 32, 47, 47), np.int8), pads=23)


def connect(server, text=b""):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=30)
    connection.sendall(text)
    return connection


def head(length, *lines, path="/v2/models/edges/infer", method="POST"):
    return "\r\n".join(
        [f"{method} {path} HTTP/1.1", "Host: localhost", f"Content-Length: {length}", *lines, "\r\n"]
    ).encode()


def reply_on(connection):
    reply = http.client.HTTPResponse(connection)
    reply.begin()
    assert reply.headers["content-type"] == "application/json"
    return reply.status, json.loads(reply.read())


@contextmanager
def under_load(ask, clients=3):
    """Call `ask` over and over on threads. Gives the list of its results, and raises any failure at the end."""
    results, stop = [], threading.Event()

    def repeat():
        while not stop.is_set():
            results.append(ask())

    with ThreadPoolExecutor(clients) as threads:
        running = [threads.submit(repeat) for _ in range(clients)]
        try:
            eventually(lambda: results or any(one.done() for one in running))
            yield results
        finally:
            stop.set()
            for one in running:
                one.result()
