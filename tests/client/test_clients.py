"""Every test runs on both clients."""

import asyncio
import pickle
import socket
import uuid

import numpy as np
import onnx
import pytest

import bytemill
from bytemill.layers.to_onnx import to_model
from tests.foreign_server import HANG_UP, foreign_server
from tests.ports import reserved_port


class Awaiting:
    """Calls an AsyncClient's methods as if they blocked."""

    def __init__(self, runner, client):
        self.runner, self.client = runner, client

    def __getattr__(self, name):
        return lambda *args, **kwargs: self.runner.run(getattr(self.client, name)(*args, **kwargs))


@pytest.fixture(params=["blocking", "asyncio"])
def connect(request):
    clients = []

    def make(url, **options):
        blocking = request.param == "blocking"
        clients.append(
            bytemill.Client(url, **options) if blocking else Awaiting(runner, bytemill.AsyncClient(url, **options))
        )
        return clients[-1]

    with asyncio.Runner() as runner:
        yield make
        for client in clients:
            client.close()


@pytest.fixture
def client(connect, server):
    return connect(server.url)


@pytest.fixture
def name():
    return f"client-{uuid.uuid4().hex}"


def put_factor(client, name, factor):
    return client.put_layer(name, "gemm_f16", tensors={"weight": np.float32([[factor]])})


def factor_of(client, name, **options):
    return client.infer(name, {"a": np.float32([[1]])}, **options)["y"].item()


def test_a_layer_over_http_equals_the_layer_in_process(client, name):
    random = np.random.default_rng(0)
    weight, x = random.integers(-128, 128, (5, 3, 3, 3), np.int8), random.integers(0, 256, (2, 3, 7, 9), np.uint8)
    x = x.transpose(0, 2, 3, 1)  # strided
    attributes = {
        "weight_scale": np.linspace(0.001, 0.002, 10)[::2],
        "input_zero_point": np.uint8(7),
        "output_dtype": np.int8,
        "pads": (1, 0, 1, 0),
        "clamp": (-20, np.inf),
    }
    client.put_layer(name, "conv", attributes, {"weight": weight})
    y = client.infer(name, {"x": x}, timeout=60)["y"]
    np.testing.assert_array_equal(y, bytemill.Conv(weight, **attributes)(x), strict=True)
    assert y.flags.writeable


def test_values_that_json_cannot_hold(client, name):
    client.put_layer(name, "sequence_pool", {"mode": "first", "pad_value": -np.inf})
    y = client.infer(name, {"x": np.float32([[np.nan, np.inf]]), "offsets": np.int64([0, 1, 1])})["y"]
    np.testing.assert_array_equal(y, [[np.nan, np.inf], [-np.inf, -np.inf]])


def test_an_embedding_bag_is_served_and_refuses_a_bad_index(client, name):
    table, feeds = np.float32([[0, 255], [255, 0]]), {"indices": np.int64([0, 1, 1]), "offsets": np.int64([0, 1, 3])}
    client.put_layer(name, "embedding_bag", {"bits": 8}, {"weight": table})
    assert client.infer(name, feeds)["y"].tolist() == [[0, 255], [510, 0]]
    with pytest.raises(bytemill.ServerError, match=r"indices\[2\] is 2") as refusal:
        client.infer(name, feeds | {"indices": np.int64([0, 1, 2])})
    assert refusal.value.status == 400


def test_the_life_of_a_model(client, name):
    assert (client.live(), client.ready(), client.ready(name)) == (True, True, False)
    assert [put_factor(client, name, factor) for factor in (10, 20, 30)] == ["1", "2", "3"]
    assert (factor_of(client, name), factor_of(client, name, version=2)) == (30, 20)
    assert sum(entry["inference_count"] for entry in client.statistics(name)) == 2
    assert (client.rollback(name), factor_of(client, name)) == ("2", 20)
    assert (client.rollback(name, version=1), factor_of(client, name)) == ("1", 10)
    client.delete(name, version=2)
    assert [entry["version"] for entry in client.index() if entry["name"] == name] == ["1", "3"]
    client.unload(name)
    assert not client.ready(name)
    client.load(name)
    assert client.metadata(name)["inputs"] == [{"name": "a", "datatype": "FP32", "shape": [-1, 1]}]
    client.delete(name)
    with pytest.raises(bytemill.ServerError, match=name) as refusal:
        factor_of(client, name)
    assert pickle.loads(pickle.dumps(refusal.value)).status == 404


def test_classification(client, name):
    client.put_layer(name, "gemm_f16", tensors={"weight": np.float32([[1, 3, 2]])})
    top = client.infer(name, {"a": np.float32([[1]])}, outputs=["y"], classification=2)["y"]
    assert [entry.split(b":")[1] for entry in top.ravel()] == [b"1", b"2"]


def test_push_inlines_external_weights_and_reports_progress(client, name, tmp_path):
    model = to_model(bytemill.GemmF16(np.ones((1024, 1024), np.float32)))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.onnx.data")
    assert (tmp_path / "m.onnx").stat().st_size < 1000
    progress = []
    assert client.push(name, tmp_path / "m.onnx", progress=lambda *counts: progress.append(counts)) == "1"
    assert [sent for sent, _ in progress] == [2**20, 2**21, progress[0][1]]
    assert client.infer(name, {"a": np.ones((1, 1024), np.float32)})["y"].tolist() == [[1024] * 1024]


@pytest.mark.parametrize("version", ["..", "", "1/.."])
def test_a_version_that_is_a_path_deletes_nothing(client, name, version):
    put_factor(client, name, 2)
    with pytest.raises(bytemill.InvalidArgument, match="version"):
        client.delete(name, version=version)
    assert factor_of(client, name) == 2


def test_an_address_as_people_type_it(connect, server):
    for url in (f"127.0.0.1:{server.port}", f" {server.url}/ "):
        assert connect(url).server_metadata()["name"] == "bytemill"
    for url in ("", "grpc://127.0.0.1", "127.0.0.1:port", "127.0.0.1:99999"):
        with pytest.raises(bytemill.InvalidArgument, match="url"):
            connect(url)


def test_a_closed_port(connect):
    with reserved_port() as port, pytest.raises(bytemill.ConnectionFailed, match="Is the server running"):
        connect(f"127.0.0.1:{port}").live()


def test_a_silent_server(connect):
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(bytemill.ConnectionFailed, match="in time"):
        connect(f"127.0.0.1:{silent.getsockname()[1]}", timeout=0.05).live()


@pytest.mark.parametrize(
    ("answer", "error", "cause"),
    [
        (HANG_UP, bytemill.ConnectionFailed, "no answer"),
        ((502, "<html>"), bytemill.ServerError, "Bad Gateway"),
        ((200, "<html>"), bytemill.ServerError, "not in the Open Inference Protocol"),
    ],
)
def test_a_server_that_misbehaves(connect, answer, error, cause):
    with foreign_server(lambda number: answer) as server, pytest.raises(error, match=cause):
        factor_of(connect(server.url), "any")
