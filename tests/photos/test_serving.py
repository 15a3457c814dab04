"""Photos sent to a server."""

import base64
import json
import shutil

import numpy as np
import onnx
import pytest

import bytemill
from bytemill.serving.telemetry.ledger import Count
from tests.command_line import run_command
from tests.graph.onnx_files import model_of
from tests.photos.files import TINY, noise, png, pngs, saved, small_network, tiny_model
from tests.serving.workers import Worker, in_event_loop, until

NAMES = ["ant", "bee", "cat", "dog", "eel"]
PHOTO = saved(noise(60, 40), "JPEG")
RAW = {"Inference-Header-Content-Length": "0"}


@pytest.fixture(scope="module")
def server(start_module_server, tmp_path_factory):
    repository, scratch = tmp_path_factory.mktemp("models"), tmp_path_factory.mktemp("scratch") / "source.onnx"
    shutil.copytree(TINY / "resnet", repository / "resnet")
    onnx.save(small_network(), repository / "tensors.onnx")
    bytemill.convert(TINY / "resnet-headless", repository / "embedder.onnx", precision="float32")
    detector = model_of("(float[n,3,2,2] x) => (float[n,2,6] boxes) { boxes = Reshape(x, s) }", s=np.array([0, 2, 6]))
    for name, model in {"softmax": small_network(ending="Softmax"), "detector": detector}.items():
        onnx.save(model, scratch)
        bytemill.convert(scratch, repository / f"{name}.onnx", preprocess={}, labels=NAMES)
    limits = "--max-image-pixels", 10**7, "--max-request-memory", "32MiB", "--max-request-work", "1e9"
    return start_module_server(*limits, "--default-model", "resnet", repository=repository)


def post(server, path, body, **options):
    return server.http.post(f"/v2/models/{path}", content=body, **options)


def test_a_photo_comes_back_with_its_labels_and_probabilities(server):
    reply = post(server, "resnet/classify?top=3", PHOTO, headers={"content-type": "application/x-www-form-urlencoded"})
    model = tiny_model("resnet", "int16")
    logits = model.run({"image": [PHOTO]})["logits"][0].astype(np.float64)
    (results,), order = reply.json()["results"], np.argsort(-logits)[:3]
    assert [(one["index"], one["label"]) for one in results] == [(at, model.labels.names[at]) for at in order]
    np.testing.assert_allclose([one["score"] for one in results], (np.exp(logits) / np.exp(logits).sum())[order], 1e-6)


def test_the_hubs_client_gets_the_labels_that_predict_gives(server, monkeypatch):
    from huggingface_hub import InferenceClient

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    model, (classes,) = tiny_model("resnet", "int16"), post(server, "resnet/classify", PHOTO).json()["results"]
    wanted = [{"label": one["label"], "score": one["score"]} for one in classes]
    assert (model.tasks, model.predict(PHOTO)) == (("image-classification",), wanted)
    assert model.predict([PHOTO] * 2, top_k=1) == [wanted[:1]] * 2
    for path, top in (("", None), ("", 2), ("/models/resnet", None), ("/models/resnet", 2)):  # top_k brings base64
        found = InferenceClient(server.url + path, token="none").image_classification(PHOTO, top_k=top)
        assert [{"label": one.label, "score": one.score} for one in found] == wanted[:top]
    assert "a PDF file" in server.http.post("/models/resnet", content=b"%PDF-1.7").text
    assert "a file's name" in server.http.post("/models/resnet", json={"inputs": "cat.jpg"}).text


def test_the_embedding_routes_take_images(server):
    model, encoded = tiny_model("resnet-headless"), base64.b64encode(PHOTO).decode()
    raw, uri = model.run({"image": [PHOTO]})["embedding"], f"data:image/jpeg;base64,{encoded}"
    with bytemill.Client(server.url) as client:
        assert np.array_equal(np.float32(client.predict("embedder", PHOTO)), raw)
    assert (model.tasks, model.predict(PHOTO).tobytes()) == (("image-feature-extraction",), raw.tobytes())
    unit = pytest.approx(raw[0] / np.linalg.norm(raw), abs=1e-6)
    for body in ({"input": [{"image": encoded}]}, {"input": [{"bytes": encoded}]}, {"input": uri, "modality": "image"}):
        assert server.http.post("/v1/embeddings", json=body).json()["data"][0]["embedding"] == unit
    assert server.http.post("/v2/embed", json={"images": [uri]}).json()["embeddings"]["float"] == [unit]
    for inputs, words in (
        ([{"url": f"{server.url}/cat.jpg"}], "never fetched"),
        ([{"image": uri}, "a"], "send them apart"),
    ):
        reply = server.http.post("/v1/embeddings", json={"input": inputs})
        assert reply.status_code == 400 and words in reply.text


def test_a_network_that_ends_in_a_softmax_gets_no_second(server):
    (results,) = post(server, "softmax/classify", PHOTO).json()["results"]
    (output,) = post(server, "softmax/infer", PHOTO).json()["outputs"]
    assert [one["score"] for one in results] == pytest.approx(sorted(output["data"], reverse=True))


def test_the_infer_route_takes_files_in_binary_and_in_base64(server):
    files = pngs() * 4
    wanted = tiny_model("resnet", "int16").run({"image": files})["logits"]
    with bytemill.Client(server.url) as client:
        assert client.infer("resnet", {"image": files})["logits"].tobytes() == wanted.tobytes()
        best = client.infer("resnet", {"image": files[:1]}, outputs=["logits"], classification=1)["logits"][0, 0]
    assert best.decode().split(":")[2] == tiny_model("resnet", "int16").labels.names[wanted[0].argmax()]
    image = {"name": "image", "datatype": "BYTES", "shape": [1], "data": [base64.b64encode(files[0]).decode()]}
    (output,) = server.http.post("/v2/models/resnet/infer", json={"inputs": [image]}).json()["outputs"]
    np.testing.assert_array_equal(np.float32(output["data"]), wanted[0])
    assert post(server, "resnet/infer", files[0], headers=RAW).content.endswith(wanted[0].tobytes())


def test_a_detectors_labels_name_the_classes_of_each_box(server):
    with bytemill.Client(server.url) as client:
        entries = client.infer("detector", {"image": [PHOTO]}, outputs=["boxes"], classification=12)["boxes"][0]
    labels = {int(index): label for _, index, label in (entry.decode().split(":") for entry in entries)}
    assert [labels[index] for index in range(12)] == [*NAMES, "no object"] * 2


@pytest.mark.parametrize(
    ("path", "body", "headers", "status", "message"),
    [
        ("resnet/classify", PHOTO[:-300], {}, 400, "damaged or incomplete JPEG"),
        ("resnet/classify", b"", {}, 400, "is empty"),
        ("resnet/classify", b'{"text": ["a cat"]}', {}, 400, "is JSON"),
        ("resnet/classify", b"------x\r\nContent-Disposition: form-data\r\n\r\n" + PHOTO, {}, 400, "--data-binary"),
        ("resnet/classify", png(4000, 3000), {}, 413, "--max-image-pixels is 10,000,000"),
        ("resnet/classify", png(2000, 2000), {}, 413, "--max-request-memory"),
        ("detector/classify", PHOTO, {}, 400, "/v2/models/detector/infer"),
        ("tensors/classify", PHOTO, {}, 400, "is an image file, and model 'tensors' takes tensors"),
        ("tensors/infer", PHOTO, {}, 400, "takes tensors"),
        ("tensors/infer", PHOTO, RAW, 400, "takes tensors"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_a_request_that_cannot_be_answered_is_told_why(server, path, body, headers, status, message):
    reply = post(server, path, body, headers=headers)
    assert (reply.status_code, message in reply.json()["error"]) == (status, True), reply.text


def test_decoding_counts_against_the_limit_on_work(server):
    """The files have headers and no pixels, so a request that got as far as decoding would get a 400."""
    with bytemill.Client(server.url) as client:
        with pytest.raises(bytemill.ServerError, match="--max-request-work"):
            client.infer("resnet", {"image": [png(1000, 1000)] * 10})
        with pytest.raises(bytemill.ServerError, match="1025 images"):
            client.infer("resnet", {"image": [png(1, 1)] * 1025})


def test_the_commands_take_photos_and_the_load_report_shows_decoding(server, tmp_path):
    (tmp_path / "photo.jpg").write_bytes(PHOTO)
    code, _, err = run_command("infer", "resnet", tmp_path / "photo.jpg", "-o", tmp_path / "y.npy", "--url", server.url)
    assert code == 0, err
    assert (
        np.load(tmp_path / "y.npy").tobytes()
        == tiny_model("resnet", "int16").run({"image": [PHOTO]})["logits"].tobytes()
    )
    for photo in ((), ("--input", tmp_path / "photo.jpg")):
        code, out, err = run_command("load", "resnet", *photo, "--duration", "0.2", "--warmup", 0, "--url", server.url)
        assert code == 0 and "decode" in out, err
    with bytemill.Client(server.url) as client:
        assert client.classify("resnet", PHOTO, top=1)[0][0].label in tiny_model("resnet", "int16").labels.names


def test_push_attaches_labels_to_a_plain_model(server, tmp_path):
    onnx.save(small_network(), tmp_path / "plain.onnx")
    (tmp_path / "labels.txt").write_text("\n".join(NAMES))
    code, _, err = run_command(
        "push", tmp_path / "plain.onnx", "--labels", tmp_path / "labels.txt", "--url", server.url
    )
    assert code == 0, err
    with bytemill.Client(server.url) as client:
        x = {"x": np.ones((1, 3, 16, 16), np.float32)}
        entries = client.infer("plain", x, outputs=["scores"], classification=5)["scores"][0]
    assert sorted(entry.decode().split(":", 1)[1] for entry in entries) == [f"{at}:{x}" for at, x in enumerate(NAMES)]


@in_event_loop
async def test_callers_merge_into_one_batch_and_a_damaged_file_fails_alone(tmp_path):
    (tmp_path / "models").mkdir()
    bytemill.convert(TINY / "resnet", tmp_path / "models/resnet.onnx")
    worker = Worker(tmp_path / "models", tmp_path)
    files = [*pngs()[:2], PHOTO[:-300], PHOTO]
    requests = [{"image": np.array([file], object)} for file in files]
    await worker.prepare("resnet", requests[0])
    first = worker.start("resnet", requests[0])
    await until(worker.running)
    callers = [worker.start("resnet", feeds) for feeds in requests]
    await until(lambda: sum(map(len, worker.engine._scheduler._queues.values())) + len(worker.running()) == 5)
    await worker.runner.finish()
    assert worker.running() == [("resnet", 4, 1)]
    await worker.runner.finish_all()
    await first.task
    assert "damaged" in callers.pop(2).outcome.message
    for caller, file in zip(callers, [*files[:2], PHOTO], strict=True):
        assert (
            caller.outcome[0]["logits"].tobytes()
            == tiny_model("resnet", "int16").run({"image": [file]})["logits"].tobytes()
        )
    assert (await worker.counts("resnet"))[Count.ITEMS] == 5


def test_the_client_and_infer_take_image_files(server, tmp_path):
    files = {tmp_path / "My Photo.JPG": PHOTO, tmp_path / "no-suffix": saved(noise(30, 50, seed=1))}
    for path, content in files.items():
        path.write_bytes(content)
    model, command = tiny_model("resnet", "int16"), ("infer", "resnet", "--url", server.url, *files)
    logits = model.run({"image": list(files.values())})["logits"]
    assert run_command(*command, "-o", tmp_path / "out.npy").code == 0
    assert np.array_equal(np.load(tmp_path / "out.npy"), logits)
    label = model.labels.names[logits[0].argmax()]
    lines = run_command(*command, "--task", "image-classification", "--top", 2).out.splitlines()
    assert list(map(json.loads, lines)) == model.predict(list(files), top_k=2)
    assert f":{label}" in run_command(*command, "--top", 1).out
    with bytemill.Client(server.url) as client:
        assert [client.classify("resnet", image)[0][0].label for image in next(iter(files.items()))] == [label] * 2
    (tmp_path / "cut.jpg").write_bytes(PHOTO[:100])
    assert "cut.jpg: the image " in run_command(*command, tmp_path / "cut.jpg").err
    assert "takes texts or image files" in run_command(*command[:4], tmp_path / "out.npy").err


def test_load_makes_up_photos_and_times_their_decoding(server, tmp_path):
    command = "load", "resnet", "--url", server.url, "-c", 1, "--duration", "200ms", "--warmup", 0, "--processes", 1
    code, out, err = run_command(*command, "--batch", 2, "--json", "-")
    assert code == 0, err
    report = json.loads(out)
    assert report["inputs"] == {"image": "BYTES [2]"}
    assert min(report["steps"][0]["mean_ms"][part] for part in ("decode", "queue", "compute")) > 0
    (tmp_path / "cat.jpg").write_bytes(PHOTO)
    assert "use --encoding binary" in run_command(*command, "-i", tmp_path / "cat.jpg", "--encoding", "json").err
