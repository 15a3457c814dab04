"""Other projects' clients, unchanged, against a real server."""

import asyncio

import numpy as np
import pytest
import tritonclient.http as triton
import tritonclient.http.aio as triton_aio
from tritonclient.utils import InferenceServerException

from tests.http.calls import onnx_times
from tests.programs import needs_kserve

ROWS = np.float32([[1], [-2], [3]] * 200)


@pytest.fixture
def address(server):
    server.http.put("/v2/repository/models/double", content=onnx_times(2)).raise_for_status()
    yield f"127.0.0.1:{server.port}"
    server.http.delete("/v2/repository/models/double").raise_for_status()


def feed(rows=ROWS, binary=True):
    return [triton.InferInput("a", list(rows.shape), "FP32").set_data_from_numpy(rows, binary_data=binary)]


def test_tritonclient_describes(address):
    with triton.InferenceServerClient(address) as client:
        assert client.is_server_live() and client.is_server_ready()
        assert client.is_model_ready("double", "1") and not client.is_model_ready("absent")
        assert client.get_server_metadata()["name"] == "bytemill"
        assert client.get_model_metadata("double")["inputs"] == [{"name": "a", "datatype": "FP32", "shape": [-1, 1]}]
        assert client.get_model_config("double")["output"] == [{"name": "y", "data_type": "TYPE_FP32", "dims": [-1, 1]}]
        assert client.get_inference_statistics("double")["model_stats"][0]["version"] == "1"
        assert "double" in [row["name"] for row in client.get_inference_statistics()["model_stats"]]
        assert ("double", "READY") in [(row["name"], row["state"]) for row in client.get_model_repository_index()]


def test_tritonclient_infers_in_every_form(address):
    with triton.InferenceServerClient(address) as client:
        assert np.array_equal(client.infer("double", feed()).as_numpy("y"), 2 * ROWS)
        for binary_in, binary_out, coding in np.ndindex(2, 2, 3):
            result = client.infer(
                "double",
                feed(binary=bool(binary_in)),
                model_version="1",
                outputs=[triton.InferRequestedOutput("y", binary_data=bool(binary_out))],
                request_id="7",
                timeout=30_000_000,
                request_compression_algorithm=[None, "gzip", "deflate"][coding],
                response_compression_algorithm=[None, "gzip", "deflate"][coding],
            )
            assert np.array_equal(result.as_numpy("y"), 2 * ROWS)
            assert result.get_response()["id"] == "7"
        top = client.infer("double", feed(ROWS[:2]), outputs=[triton.InferRequestedOutput("y", class_count=5)])
        assert top.as_numpy("y").tolist() == [[b"2.0:0"], [b"-4.0:0"]]
        with pytest.raises(InferenceServerException, match="shape"):
            client.infer("double", feed(ROWS.T))


def test_tritonclient_loads_and_unloads(address):
    with triton.InferenceServerClient(address) as client:
        client.unload_model("double")
        assert not client.is_model_ready("double")
        with pytest.raises(InferenceServerException, match="unloaded"):
            client.infer("double", feed())
        client.load_model("double")
        assert np.array_equal(client.infer("double", feed()).as_numpy("y"), 2 * ROWS)
        client.load_model("double", config='{"backend": "onnxruntime"}', files={"file:5/model.onnx": onnx_times(5)})
        assert np.array_equal(client.infer("double", feed(), model_version="5").as_numpy("y"), 5 * ROWS)
        client.load_model("double", config='{"version_policy": {"specific": {"versions": [1]}}}')
        assert client.get_model_metadata("double")["versions"] == ["1"]
        with pytest.raises(InferenceServerException, match="file:1/model"):
            client.load_model("double", config="{}", files={"file:../../model.onnx": onnx_times(5)})


def test_the_asyncio_tritonclient(address):
    async def use():
        async with triton_aio.InferenceServerClient(address) as client:
            assert await client.is_server_ready() and await client.is_model_ready("double")
            assert (await client.get_model_metadata("double"))["versions"] == ["1"]
            codings = [None, "gzip", "deflate"] * 3
            calls = [
                client.infer("double", feed(ROWS * n), response_compression_algorithm=c) for n, c in enumerate(codings)
            ]
            for n, result in enumerate(await asyncio.gather(*calls)):
                assert np.array_equal(result.as_numpy("y"), 2 * n * ROWS)
            with pytest.raises(InferenceServerException, match="no model"):
                await client.infer("absent", feed(), response_compression_algorithm="gzip")

    asyncio.run(use())


@needs_kserve
def test_kserve_s_client(address):
    from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig  # slow to import

    async def use():
        client, url = InferenceRESTClient(RESTConfig(protocol="v2")), f"http://{address}"
        assert await client.is_server_live(url) and await client.is_server_ready(url)
        assert await client.is_model_ready(url, "double")
        for binary in (False, True):
            tensor = InferInput("a", list(ROWS.shape), "FP32")
            tensor.set_data_from_numpy(ROWS, binary_data=binary)
            request = InferRequest("double", [tensor], request_id="7", parameters={"binary_data_output": binary})
            reply = await client.infer(url, request, model_name="double")
            assert reply.id == "7"
            assert np.array_equal(reply.outputs[0].as_numpy(), 2 * ROWS)
        await client.close()

    asyncio.run(use())
