"""A text is cut only when the caller asks for that, through every interface."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc as triton

import bytemill
from bytemill.serving.cuts import CutLog
from tests.command_line import one_line_error, run_command
from tests.servers import eventually
from tests.text.served import add_text_models, expected, model_files
from tests.text.texts import LONG

TEXTS = ["a cat", LONG[1]]
REFUSAL = r"text 1 is longer than the model's limit of \d+ tokens; .*truncate"
TENSOR = {"name": "text", "datatype": "BYTES", "shape": [2], "data": TEXTS}
# Each route, a body for it, and whether its API cuts by default.
ROUTES = [
    ("/v1/embeddings", {"input": TEXTS}, False),
    ("/v2/models/classifier/classify", {"text": TEXTS}, False),
    ("/v2/models/embedder/infer", {"inputs": [TENSOR]}, False),
    ("/models/embedder", {"inputs": TEXTS}, False),
    ("/?model=classifier", {"inputs": TEXTS}, False),
    ("/", {"inputs": TEXTS}, True),
    ("/similarity", {"inputs": {"source_sentence": "a", "sentences": LONG[1:2]}}, True),
    ("/api/embed", {"input": TEXTS}, True),
    ("/v2/embed", {"texts": TEXTS}, True),
    ("/embed", {"inputs": TEXTS}, True),
    ("/predict", {"inputs": [[text] for text in TEXTS]}, True),
    ("/rerank", {"query": "a", "texts": TEXTS}, True),
    ("/v2/rerank", {"query": "a", "documents": TEXTS}, True),
]


@pytest.fixture(autouse=True)
def cutting_long_texts():
    """Here the default stays as it is."""


@pytest.fixture(scope="module")
def strict(start_module_server):
    server = start_module_server("--grpc-port", 0, "--log-format", "json")
    add_text_models(server)
    return server


@pytest.mark.parametrize(("path", "body", "cuts"), ROUTES, ids=[route[0] for route in ROUTES])
@pytest.mark.parametrize("asked", [None, True, False])
def test_the_request_decides_and_then_its_api_and_then_the_server(strict, text_server, path, body, cuts, asked):
    if asked is not None:
        body = body | ({"parameters": {"truncate": asked}} if path.endswith("/infer") else {"truncate": asked})
    for server, by_default in ((strict, cuts), (text_server, True)):
        reply = server.http.post(path, json=body)
        if by_default if asked is None else asked:
            assert reply.headers["bytemill-truncated"] == "1"
        else:
            assert reply.is_client_error and "text 1 is longer than the model's limit" in reply.text


def test_the_log_has_one_line_for_many_cuts(strict):
    for _ in range(3):
        strict.http.post("/embed", json={"inputs": TEXTS}).raise_for_status()
    strict.http.get("/the-last-line")
    eventually(lambda: "the-last-line" in strict.log())
    lines = [json.loads(line) for line in strict.log().splitlines() if "texts were cut" in line]
    assert [(line["level"], line["texts"]) for line in lines if line["model"] == "embedder"] == [("warning", 1)]


def test_cuts_that_were_not_logged_count_in_the_next_line(caplog):
    log = CutLog()
    for seconds in (0, 1, 59, 61):
        log.note("a", 2, 256, seconds * 10**9)
    assert [record.fields["texts"] for record in caplog.records] == [2, 6]


def test_grpc(strict):
    tensor = triton.InferInput("text", [2], "BYTES").set_data_from_numpy(np.array(TEXTS, object))
    with triton.InferenceServerClient(re.search(r"gRPC is on (\S+)", strict.log())[1]) as client:
        with pytest.raises(triton.InferenceServerException, match=REFUSAL):
            client.infer("embedder", [tensor])
        found = client.infer("embedder", [tensor], parameters={"truncate": True}).as_numpy("embedding")
    assert np.array_equal(found, expected("embedder", TEXTS))


@pytest.mark.parametrize("arguments", [("embed", "embedder"), ("rerank", "reranker", "a"), ("classify", "classifier")])
def test_the_client(strict, text_server, arguments):
    with bytemill.Client(strict.url) as client:
        method = getattr(client, arguments[0])
        with pytest.raises(bytemill.ServerError, match=REFUSAL):
            method(*arguments[1:], TEXTS)
        assert len(method(*arguments[1:], TEXTS, truncate=True)) == 2
    with bytemill.Client(text_server.url) as client:
        assert len(getattr(client, arguments[0])(*arguments[1:], TEXTS)) == 2


def test_the_commands(strict, tmp_path, monkeypatch):
    monkeypatch.setenv("BYTEMILL_URL", strict.url)
    Path(file := tmp_path / "texts.txt").write_text("a\n" * 300 + LONG[1])
    assert "texts.txt, line 301: the text is longer" in run_command("infer", "embedder", file).err
    assert "--truncate" in one_line_error("load", "embedder", "--words", 1000)
    assert run_command("infer", "embedder", file, "--truncate").code == 0
    monkeypatch.setenv("BYTEMILL_TRUNCATE", "1")
    assert run_command("infer", "embedder", file).code == 0


def test_in_process(tmp_path, monkeypatch):
    (path := tmp_path / "model.onnx").write_bytes(model_files()["embedder"])

    def run(**options):
        return bytemill.load(path, **options).run({"text": TEXTS})["embedding"]

    with pytest.raises(bytemill.LimitExceeded, match=REFUSAL):
        run()
    assert np.array_equal(run(truncate=True), expected("embedder", TEXTS))
    with pytest.raises(bytemill.LimitExceeded, match=REFUSAL):
        bytemill.load(path).predict(TEXTS)
    assert np.array_equal(bytemill.load(path).predict(TEXTS, truncate=True), expected("embedder", TEXTS))
    monkeypatch.setenv("BYTEMILL_TRUNCATE", "1")
    assert np.array_equal(run(), expected("embedder", TEXTS))
    with pytest.raises(bytemill.LimitExceeded, match=REFUSAL):
        run(truncate=False)
    monkeypatch.setenv("BYTEMILL_TRUNCATE", "left")
    with pytest.raises(bytemill.InvalidArgument, match="BYTEMILL_TRUNCATE is 'left'"):
        run()
