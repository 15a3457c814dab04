"""Triton's and KServe's gRPC clients, unchanged, against a real server."""

import asyncio
import queue

import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import bytemill
from tests.grpc.calls import ONE, address_of, bearer, feed, refusal, triton, triton_aio
from tests.http.calls import onnx_times, place
from tests.photos.files import TINY, pngs
from tests.programs import needs_kserve
from tests.text.served import add_text_models, expected

ROWS = np.float32([[1], [-2], [3]] * 200)
ADMIN = bearer("admin")


def test_tritonclient_describes(client):
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("double") and client.is_model_ready("double", "1")
    assert not client.is_model_ready("absent") and not client.is_model_ready("double", "9")
    assert client.get_server_metadata().name == "bytemill"
    metadata = client.get_model_metadata("double", as_json=True)
    assert metadata["inputs"] == [{"name": "a", "datatype": "FP32", "shape": ["-1", "1"]}]
    assert metadata["versions"] == ["1"]
    assert ("double", "1", "READY") in [
        (m.name, m.version, m.state) for m in client.get_model_repository_index().models
    ]
    for describe in (client.get_model_metadata, client.get_model_config, client.get_inference_statistics):
        with refusal("NOT_FOUND", "absent"):
            describe("absent")
        with refusal("NOT_FOUND", "9"):
            describe("double", "9")


def test_a_triton_configuration_is_shown_and_honoured(shared, client):
    folder = place(shared.repository / "configured/1", 3).parents[1]
    (folder / "labels.txt").write_text("only\n")
    (folder / "config.pbtxt").write_text("""
        max_batch_size: 8 version_policy { specific { versions: [1] } }
        input { name: "a" format: FORMAT_NCHW dims: [1, 1, 1] reshape { shape: [1] } }
        output { name: "y" dims: [1] label_filename: "labels.txt" }""")
    config = client.get_model_config("configured", as_json=True)["config"]
    assert (config["max_batch_size"], config["version_policy"]) == (8, {"specific": {"versions": ["1"]}})
    assert config["input"] == [
        {"name": "a", "data_type": "TYPE_FP32", "format": "FORMAT_NCHW", "dims": ["1"] * 3, "reshape": {"shape": ["1"]}}
    ]
    assert config["output"] == [{"name": "y", "data_type": "TYPE_FP32", "dims": ["1"], "label_filename": "labels.txt"}]
    top = [triton.InferRequestedOutput("y", class_count=5)]
    result = client.infer("configured", feed(a=ROWS[:2].reshape(2, 1, 1, 1)), outputs=top)
    assert result.as_numpy("y").tolist() == [[b"3.0:0:only"], [b"-6.0:0:only"]]
    (statistics,) = client.get_inference_statistics("configured").model_stats
    assert (statistics.inference_count, statistics.inference_stats.success.count) == (2, 1)
    assert statistics in client.get_inference_statistics().model_stats


@pytest.mark.parametrize("coding", [None, "gzip", "deflate"])
@pytest.mark.parametrize("rows", [1, 20_000, 1_500_000])  # the last is past gRPC's usual 4 MiB
def test_tritonclient_infers(client, coding, rows):
    a = np.arange(rows, dtype=np.float32).reshape(-1, 1) % 1000
    result = client.infer(
        "double",
        feed(a=a),
        model_version="1",
        outputs=[triton.InferRequestedOutput("y")],
        request_id="7",
        priority=1,
        timeout=60_000_000,
        client_timeout=60,
        compression_algorithm=coding,
        parameters={"unknown": "ignored"},
    )
    assert np.array_equal(result.as_numpy("y"), 2 * a)
    response = result.get_response()
    assert (response.model_name, response.model_version, response.id) == ("double", "1", "7")


def test_tritonclient_s_refusals(client):
    for code, word, model, inputs, options in [
        ("NOT_FOUND", "absent", "absent", feed(a=ONE), {}),
        ("NOT_FOUND", "version", "double", feed(a=ONE), {"model_version": "one"}),
        ("INVALID_ARGUMENT", "shape", "double", feed(a=ROWS.T), {}),
        ("INVALID_ARGUMENT", "must be FP32", "double", feed(a=np.int8([[1]])), {}),
        ("INVALID_ARGUMENT", "'a'", "double", feed(b=ONE), {}),
        ("INVALID_ARGUMENT", "no output 'z'", "double", feed(a=ONE), {"outputs": [triton.InferRequestedOutput("z")]}),
        ("DEADLINE_EXCEEDED", "1 microseconds", "double", feed(a=ONE), {"timeout": 1}),
    ]:
        with refusal(code, word):
            client.infer(model, inputs, **options)
    with refusal("INVALID_ARGUMENT", "shared_memory"):
        client.infer("double", [triton.InferInput("a", [1, 1], "FP32").set_shared_memory("region", 4)])
    with refusal("UNIMPLEMENTED", "SystemSharedMemoryStatus"):
        client.get_system_shared_memory_status()


def test_tritonclient_loads_and_unloads(client):
    client.load_model("pushed", ADMIN, config="{}", files={"file:5/model.onnx": onnx_times(5)})
    assert client.infer("pushed", feed(a=ONE), model_version="5").as_numpy("y") == 5
    client.unload_model("pushed", ADMIN)
    assert not client.is_model_ready("pushed")
    with refusal("UNAVAILABLE", "unloaded"):
        client.infer("pushed", feed(a=ONE))
    client.load_model("pushed", ADMIN)
    assert client.infer("pushed", feed(a=ONE)).as_numpy("y") == 5
    with refusal("INVALID_ARGUMENT", "file:1/model"):
        client.load_model("pushed", ADMIN, config="{}", files={"file:../../model.onnx": onnx_times(5)})
    with refusal("INVALID_ARGUMENT", "name"):
        client.load_model("../up", ADMIN, config="{}", files={"file:1/model.onnx": onnx_times(5)})
    with refusal("INVALID_ARGUMENT", "ONNX"):
        client.load_model("pushed", ADMIN, config="{}", files={"file:6/model.onnx": b"not a model"})
    with refusal("NOT_FOUND"):
        client.load_model("absent", ADMIN)
    with refusal("PERMISSION_DENIED"):
        client.load_model("edges", ADMIN, config="{}", files={"file:2/model.onnx": onnx_times(5)})


def test_texts_go_through_bytes_tensors(shared, client):
    add_text_models(shared)
    texts, cut = ["a cat", "", "naïve ☃ " * 200], {"truncate": True}
    tensor = np.array([text.encode() for text in texts], object)
    assert np.array_equal(
        client.infer("embedder", feed(text=tensor), parameters=cut).as_numpy("embedding"), expected("embedder", texts)
    )
    scores = client.infer("reranker", feed(query=tensor[:1], text=tensor), parameters=cut).as_numpy("score")
    assert np.array_equal(scores, expected("reranker", texts, "a cat"))
    short = client.infer("embedder", feed(text=tensor), parameters=cut | {"dimensions": 3})
    assert short.as_numpy("embedding").shape == (3, 3)
    assert client.get_model_config("embedder", as_json=True)["config"]["input"][0]["data_type"] == "TYPE_STRING"
    with refusal("INVALID_ARGUMENT", "token"):
        client.infer("embedder", feed(text=tensor), parameters={"truncate": False})
    with refusal("INVALID_ARGUMENT", "Unicode"):
        client.infer("embedder", feed(text=np.array([b"\xff"], object)))


def test_image_files_go_through_bytes_tensors(shared, client):
    bytemill.convert(TINY / "resnet", file := shared.repository.parent / "resnet.onnx")
    client.load_model("resnet", ADMIN, config="{}", files={"file:1/model.onnx": file.read_bytes()})
    model, images = bytemill.load(file), np.array(pngs(), object)
    wanted = model.run({"image": images})["logits"]
    assert np.array_equal(client.infer("resnet", feed(image=images)).as_numpy("logits"), wanted)
    best = client.infer("resnet", feed(image=images), outputs=[triton.InferRequestedOutput("logits", class_count=1)])
    assert best.as_numpy("logits")[0, 0].decode().split(":")[2] == model.labels.names[wanted[0].argmax()]
    with refusal("INVALID_ARGUMENT", "JPEG"):
        client.infer("resnet", feed(image=np.array([b"not a picture"], object)))


def streamed(client, models, headers=None):
    """The (result, error) of each request on one stream, in order of arrival."""
    outcomes = queue.Queue()
    client.start_stream(lambda result, error: outcomes.put((result, error)), headers=headers)
    for number, model in enumerate(models):
        rows = 300_000 if number == 0 else 1  # the first takes the longest
        client.async_stream_infer(model, feed(a=np.full((rows, 1), number, np.float32)), request_id=str(number))
    client.stop_stream()
    return list(outcomes.queue)


def test_a_stream_answers_in_order_and_outlives_a_bad_request(client):
    outcomes = streamed(client, ["double"] * 100 + ["absent"] + ["double"] * 100)
    assert "absent" in str(outcomes.pop(100)[1])
    numbers = [*range(100), *range(101, 201)]
    assert [result.as_numpy("y")[0, 0] for result, _ in outcomes] == [2 * number for number in numbers]
    assert [result.get_response().id for result, _ in outcomes] == list(map(str, numbers))
    assert outcomes[0][0].get_response().parameters["triton_final_response"].bool_param


def test_a_stream_ends_at_its_first_error_if_asked_to(client):
    (result, _), (_, error) = streamed(client, ["double", "absent"], {"triton_grpc_error": "true"})
    assert (result.get_response().id, error.status()) == ("0", "StatusCode.NOT_FOUND")


def test_the_asyncio_tritonclient(shared):
    async def requests():
        for number in range(3):
            yield {"model_name": "double", "inputs": feed(a=ONE * number)}

    async def use():
        async with triton_aio.InferenceServerClient(address_of(shared)) as client:
            assert await client.is_server_ready() and await client.is_model_ready("double")
            results = await asyncio.gather(*(client.infer("double", feed(a=ROWS * n)) for n in range(20)))
            assert all(np.array_equal(result.as_numpy("y"), 2 * n * ROWS) for n, result in enumerate(results))
            assert [result.as_numpy("y").item() async for result, _ in client.stream_infer(requests())] == [0, 2, 4]
            with refusal("NOT_FOUND", "no model"):
                await client.infer("absent", feed(a=ONE))
            with refusal("UNAUTHENTICATED", "admin token"):
                await client.unload_model("double")

    asyncio.run(use())


@needs_kserve
def test_kserve_s_client(shared):
    from kserve import InferenceGRPCClient, InferInput, InferRequest  # slow to import

    async def use():
        async with InferenceGRPCClient(address_of(shared)) as client:
            assert await client.is_server_live() and await client.is_server_ready()
            assert await client.is_model_ready("double")
            typed, raw = InferInput("a", [600, 1], "FP32", ROWS.ravel().tolist()), InferInput("a", [600, 1], "FP32")
            raw.set_data_from_numpy(ROWS)
            for tensor in (typed, raw):
                reply = await client.infer(InferRequest("double", [tensor], request_id="7"))
                assert reply.id == "7"
                assert np.array_equal(reply.outputs[0].as_numpy(), 2 * ROWS)
            with refusal("NOT_FOUND", "absent"):
                await client.infer(InferRequest("absent", [typed]))
            with refusal("INVALID_ARGUMENT", "fp32_contents has 2 elements"):
                await client.infer(InferRequest("double", [InferInput("a", [1, 1], "FP32", [1.0, 2.0])]))

    asyncio.run(use())


def test_the_standard_health_check(channel):
    health, status = health_pb2_grpc.HealthStub(channel), health_pb2.HealthCheckResponse
    for name in ("", "inference.GRPCInferenceService", "liveness"):
        assert health.Check(health_pb2.HealthCheckRequest(service=name)).status == status.SERVING
    with refusal("NOT_FOUND", "other"):
        health.Check(health_pb2.HealthCheckRequest(service="other"))
    watch = health.Watch(health_pb2.HealthCheckRequest(service="other"))
    assert next(watch).status == status.SERVICE_UNKNOWN
    watch.cancel()
