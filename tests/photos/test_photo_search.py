"""A model with two towers, served: by each route, client and command, and the example."""

import base64
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import bytemill
from tests.command_line import run_command
from tests.grpc.calls import GRPC, client_of, triton
from tests.photos.files import pngs
from tests.photos.towers import LABELS, TOWERS
from tests.test_manual import ROOT

PHOTOS, TEXTS = pngs(), ["a cat", "the old hill"]
URIS = [f"data:image/png;base64,{base64.b64encode(file).decode()}" for file in PHOTOS]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    bytemill.convert(TOWERS / "clip", path := tmp_path_factory.mktemp("models") / "photos.onnx", precision="float32")
    return path


@pytest.fixture(scope="module")
def model(path):
    return bytemill.load(path)


@pytest.fixture(scope="module")
def server(start_module_server, path):
    return start_module_server(*GRPC, "--max-texts", 20, repository=path.parent)


def test_either_input_gives_its_vectors_over_http_and_grpc(server, model):
    with bytemill.Client(server.url) as client, client_of(server) as grpc:
        for name, inputs in (("text", [text.encode() for text in TEXTS]), ("image", PHOTOS)):
            wanted = model.predict(inputs)
            tensor = triton.InferInput(name, [len(inputs)], "BYTES").set_data_from_numpy(np.array(inputs, object))
            np.testing.assert_array_equal(grpc.infer("photos", [tensor]).as_numpy("embedding"), wanted)
            np.testing.assert_array_equal(client.infer("photos", {name: inputs})["embedding"], wanted)
            np.testing.assert_array_equal(np.float32(client.predict("photos", inputs)), wanted)
        with pytest.raises(bytemill.Error, match="either 'text' or 'image'"):
            client.infer("photos", {"text": TEXTS, "image": PHOTOS})


def test_the_hubs_client_gets_what_predict_gives(server, model, monkeypatch):
    from huggingface_hub import InferenceClient

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    for route in ("", "/models/photos"):
        client = InferenceClient(server.url + route, token="none")
        found = client.zero_shot_image_classification(PHOTOS[0], LABELS, hypothesis_template="{}!")
        wanted = model.predict(PHOTOS[0], candidate_labels=LABELS, hypothesis_template="{}!")
        assert [{"label": one.label, "score": one.score} for one in found] == wanted
        np.testing.assert_array_equal(client.feature_extraction(TEXTS), model.predict(TEXTS))


@pytest.mark.parametrize("dimensions", [None, 5])
def test_the_embedding_routes_keep_texts_and_images_in_their_order(server, model, dimensions):
    texts, images = (model.predict(inputs, dimensions=dimensions) for inputs in (TEXTS, PHOTOS[:2]))
    wanted = np.stack([images[0], texts[0], texts[1], images[1]])
    np.testing.assert_allclose(np.linalg.norm(wanted, axis=1), 1, 1e-6)
    inputs = [{"image": URIS[0]}, {"text": TEXTS[0]}, TEXTS[1], {"image": URIS[1].partition(",")[2]}]
    reply = server.http.post("/v1/embeddings", json={"input": inputs, "dimensions": dimensions}).json()
    np.testing.assert_array_equal(np.float32([row["embedding"] for row in reply["data"]]), wanted)
    contents = [{"type": "image_url", "image_url": {"url": URIS[0]}}, {"type": "text", "text": TEXTS[0]}]
    body = {"inputs": [{"content": [one]} for one in contents], "output_dimension": dimensions}
    reply = server.http.post("/v2/embed", json=body | {"input_type": "search_query"}).json()
    np.testing.assert_array_equal(np.float32(reply["embeddings"]["float"]), wanted[:2])


def test_the_text_apis_find_it_and_hold_it_to_their_limits(server):
    assert [(one["id"], one["kind"]) for one in server.http.get("/v1/models").json()["data"]] == [
        ("photos", "multimodal embedder")
    ]
    assert len(server.http.get("/api/tags").json()["models"]) == 1
    assert server.http.post("/", json={"inputs": "word " * 200}).status_code == 200
    ids = [token["id"] for token in server.http.post("/tokenize", json={"inputs": "The old hill"}).json()[0]]
    assert server.http.post("/decode", json={"ids": ids}).json() == ["the old hill"]
    reply = server.http.post("/v1/embeddings", json={"input": ["a", {"image": f"{server.url}/cat.jpg"}]})
    assert reply.status_code == 400 and "never fetched" in reply.text
    reply = server.http.post("/models/photos", json={"inputs": URIS[0], "parameters": {"candidate_labels": ["a"] * 21}})
    assert reply.status_code == 400 and "--max-texts" in reply.text


def test_requests_for_both_towers_at_once_each_get_their_own_answer(server, model):
    asks = [(one, {}) for one in (*TEXTS, *PHOTOS)] + [(one, {"candidate_labels": LABELS}) for one in PHOTOS]
    with bytemill.Client(server.url) as client, ThreadPoolExecutor(8) as threads:
        answers = threads.map(lambda ask: client.predict("photos", ask[0], **ask[1]), asks * 3)
        for (inputs, parameters), found in zip(asks * 3, answers, strict=True):
            wanted = model.predict(inputs, **parameters)
            assert found == wanted if parameters else np.array_equal(np.float32(found), wanted)


@pytest.fixture
def folder(tmp_path):
    for index, file in enumerate(PHOTOS):
        (tmp_path / f"{index}.png").write_bytes(file)
    return tmp_path


def test_the_commands_tell_a_photo_from_a_text(server, model, folder):
    for argument, inputs in ((folder / "0.png", PHOTOS[0]), (TEXTS[0], TEXTS[0])):
        code, _, err = run_command("infer", "photos", argument, "-o", folder / "out.npy", "--url", server.url)
        assert code == 0, err
        np.testing.assert_array_equal(np.load(folder / "out.npy"), model.predict(inputs))
    code, _, err = run_command("load", "photos", "--duration", "0.2", "--warmup", "0", "--url", server.url)
    assert code == 0, err


def test_the_example_indexes_a_folder_and_searches_it(server, model, folder):
    (folder / "broken.jpg").write_bytes(b"\xff\xd8\xff")
    best_first = [f"{folder}/{index}.png" for index in np.argsort(-model.predict(PHOTOS) @ model.predict("a cat")[0])]
    for _ in range(2):
        command = [sys.executable, ROOT / "examples/search_photos.py", folder, "a cat"]
        run = subprocess.run(command, env=os.environ | {"BYTEMILL_URL": server.url}, capture_output=True, text=True)
        assert [line.split()[1] for line in run.stdout.splitlines()] == best_first, run.stderr
        assert "skipping" in run.stderr and "broken.jpg" in run.stderr
        stamp = (folder / "0.png").stat()  # the second search must not read this photo again
        (folder / "0.png").write_bytes(b"")
        os.utime(folder / "0.png", ns=(stamp.st_atime_ns, stamp.st_mtime_ns))


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("/embed", {"inputs": [TEXTS[0], URIS[0]]}),
        ("/api/embed", {"model": "photos", "input": [TEXTS[0], URIS[0].partition(",")[2]]}),
        ("/v1/embeddings", {"input": [TEXTS[0], URIS[0]], "truncate": True}),
        ("/", {"inputs": [TEXTS[0], URIS[0]]}),
    ],
)
def test_an_image_is_never_cut_and_embedded_as_a_text(server, route, body):
    reply = server.http.post(route, json=body)
    assert reply.is_client_error and "text 1 is an image file" in reply.text


def test_a_converted_file_converts_to_itself(path, model, tmp_path):
    again = tmp_path / "again.onnx"
    assert "multimodal embedder in float32" in run_command("convert", path, again).out
    for inputs in (TEXTS, PHOTOS):
        np.testing.assert_array_equal(bytemill.load(again).predict(inputs), model.predict(inputs))
