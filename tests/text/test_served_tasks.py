"""Entities, zero-shot labels, and sparse and token vectors: every interface answers as `Model.predict` does."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import numpy as np
import pytest
import tritonclient.grpc as triton
from huggingface_hub import InferenceClient

import bytemill
from tests.command_line import one_line_error, run_command
from tests.grpc.calls import GRPC, client_of
from tests.http.calls import refused
from tests.text.headed import TOPICS, headed_file, headed_model, references
from tests.text.texts import LONG, MULTILINGUAL, PLAIN
from tests.text.tiny import tiny_file

TEXTS = PLAIN[:2] + MULTILINGUAL[:2]
# A model, its task, and parameters that gRPC can carry.
REQUESTS = [
    ("bert-tagger", "token-classification", {"aggregation_strategy": "max", "stride": 4, "ignore_labels": "O,LOC"}),
    ("bert-nli", "zero-shot-classification", {"candidate_labels": "art,the sea", "multi_label": True}),
    ("bert-splade", "sparse-embedding", {"prompt_name": "query"}),
]
every_task = pytest.mark.parametrize(("name", "task", "parameters"), REQUESTS, ids=[one[1] for one in REQUESTS])


@pytest.fixture(scope="module")
def served(start_module_server):
    server = start_module_server(*GRPC, "--max-texts", 300, "--truncate")
    for name, content in [("embedder", tiny_file("bert-embedder")), *((n, headed_file(n)) for n, _, _ in REQUESTS)]:
        server.http.put(f"/v2/repository/models/{name}", content=content).raise_for_status()
    return server


@every_task
def test_the_python_client_among_other_callers(served, name, task, parameters):
    requests = [TEXTS, LONG[1], "", PLAIN * 3, *PLAIN]
    with bytemill.Client(served.url) as client, ThreadPoolExecutor(6) as pool:
        found = list(pool.map(lambda inputs: client.predict(name, inputs, **parameters), requests))
        assert found == [headed_model(name).predict(inputs, task, **parameters) for inputs in requests]
        outputs, wanted = client.infer(name, {"text": LONG}), headed_model(name).run({"text": LONG})
    assert list(outputs) == list(wanted) and all(np.array_equal(outputs[key], wanted[key]) for key in wanted)


@every_task
def test_grpc(served, name, task, parameters):
    text = triton.InferInput("text", [len(TEXTS)], "BYTES").set_data_from_numpy(np.array(TEXTS, object))
    with client_of(served) as client:
        answers = client.infer(name, [text], parameters={"task": task, **parameters}, timeout=10**8).as_numpy("answer")
        assert list(map(json.loads, answers)) == headed_model(name).predict(TEXTS, **parameters)
        reply = client.infer(name, [text])
    for key, wanted in headed_model(name).run({"text": TEXTS}).items():
        assert np.array_equal(reply.as_numpy(key), wanted)


@every_task
def test_the_commands(served, name, task, parameters):
    flags = ["--url", served.url, "--task", task, *(f"-p{key}={json.dumps(one)}" for key, one in parameters.items())]
    code, out, err = run_command("infer", name, *TEXTS, *flags)
    assert code == 0, err
    assert list(map(json.loads, out.splitlines())) == headed_model(name).predict(TEXTS, **parameters)
    brief = ["--duration", "100ms", "--warmup", 0, "--processes", 1, "-c", 2, "--max-error-rate", 0]
    assert run_command("load", name, *flags, *brief)[0] == 0
    assert "no parameter 'colour'" in one_line_error("load", name, *flags, "-p", "colour=red")


def test_infer_joins_the_offsets_of_its_requests(served, tmp_path):
    assert run_command("infer", "bert-splade", *PLAIN * 16, "--url", served.url, "-o", tmp_path / "out.npz")[0] == 0
    for key, wanted in headed_model("bert-splade").run({"text": PLAIN * 16}).items():
        assert np.array_equal(np.load(tmp_path / "out.npz")[key], wanted)


def test_the_hubs_client(served):
    def plain(answer):
        return [{key: value for key, value in asdict(one).items() if value is not None} for one in answer]

    def client(path):
        return InferenceClient(served.url + path, token="none")

    tagger, chooser = headed_model("bert-tagger"), headed_model("bert-nli")
    assert plain(client("/models/bert-tagger").token_classification(LONG[1])) == tagger.predict(LONG[1])
    options = {"aggregation_strategy": "first", "ignore_labels": ["PER"], "stride": 5}
    assert plain(client("").token_classification(LONG[1], **options)) == tagger.predict(LONG[1], **options)
    for path in ("", "/models/bert-nli"):
        found = client(path).zero_shot_classification("a cat", TOPICS, hypothesis_template="About {}")
        assert plain(found) == chooser.predict("a cat", candidate_labels=TOPICS, hypothesis_template="About {}")


def test_sparse_and_token_vectors_as_text_embeddings_inference_gives_them(served):
    found = served.http.post("/embed_sparse", json={"inputs": LONG[1]}).json()
    assert found == headed_model("bert-splade").predict([LONG[1]])
    found = served.http.post("/embed_all", json={"inputs": ["a cat", "42"]}).json()
    for rows, wanted in zip(found, references()["tokens"], strict=True):
        np.testing.assert_allclose(rows, wanted, atol=1e-5)
    assert served.http.get("/info?model=bert-splade").json()["model_type"] == {"embedding": {"pooling": "splade"}}
    assert "id2label" in served.http.get("/info?model=bert-tagger").json()["model_type"]["classifier"]


def test_a_large_bodys_texts_and_labels(served):
    """Such a body's long strings reach a task as bytes."""
    text, label = "é " * 40 + " " * 2**20 + "a cat", "a very long label " * 5
    with bytemill.Client(served.url) as client:
        assert client.predict("bert-tagger", text) == headed_model("bert-tagger").predict(text)
        assert client.predict("bert-nli", text, candidate_labels=[label])[0]["label"] == label


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("/embed_sparse?model=embedder", {"inputs": "a"}, 422, "needs a sparse embedder"),
        ("/embed_all?model=bert-tagger", {"inputs": "a"}, 422, "is a tagger"),
        ("/embed_sparse", {"inputs": LONG[1], "truncate": False}, 422, "text 0 is longer"),
        ("/models/bert-tagger", {"inputs": LONG[2] * 12}, 400, "more than 300 windows"),
        ("/models/bert-nli", {"inputs": PLAIN, "parameters": {"candidate_labels": PLAIN}}, 400, "--max-texts"),
    ],
)
def test_refusals(served, path, body, status, words):
    refused(served.http.post(path, json=body), status, words)


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"parameters": {"task": "text-ranking"}}, "it has token-classification"),
        ({"outputs": [{"name": "logits"}]}, "the model gives ['answer']"),
        ({"outputs": [{"name": "answer", "parameters": {"classification": 1}}]}, "not for a task's answer"),
        ({"parameters": {"prompt_name": "query"}}, "no prompt"),
    ],
)
def test_refusals_on_the_infer_route(served, more, words):
    text = {"name": "text", "datatype": "BYTES", "shape": [1], "data": ["a"]}
    body = {"inputs": [text], "parameters": {"task": "token-classification"}} | more
    refused(served.http.post("/v2/models/bert-tagger/infer", json=body), 400, words)
