"""Tasks: `Model.predict` against NumPy, the task routes against `Model.predict`, and which model answers."""

import base64

import numpy as np
import pytest

import bytemill
from tests.http.calls import refused
from tests.text.served import SOURCE, expected, local, model_files
from tests.text.test_front_end import with_metadata
from tests.text.texts import PLAIN

TEXTS, QUERY = PLAIN[:5], PLAIN[6]
SIMILAR = {"source_sentence": QUERY, "sentences": TEXTS}
# A model, its task, inputs and parameters.
REQUESTS = [
    ("embedder", "feature-extraction", "a cat", {}),
    ("embedder", "feature-extraction", TEXTS, {"dimensions": 4, "prompt_name": "query"}),
    ("embedder", "sentence-similarity", SIMILAR, {}),
    ("reranker", "text-ranking", {"query": QUERY, "texts": TEXTS}, {"top_k": 2, "return_text": True}),
    ("classifier", "text-classification", TEXTS, {"top_k": 2}),
    ("classifier", "text-classification", {"text": "a", "text_pair": "b"}, {"function_to_apply": "none"}),
]


def test_a_model_lists_its_tasks():
    assert {name: local(name).tasks for name in model_files()} == {
        "embedder": ("feature-extraction", "sentence-similarity"),
        "reranker": ("text-ranking",),
        "classifier": ("text-classification",),
    }
    assert local("embedder").network.tasks == ()


def test_embeddings_and_their_cosines():
    vectors = np.float64(expected("embedder", [QUERY, *TEXTS]))
    assert np.array_equal(local("embedder").predict(np.array(TEXTS)), vectors[1:])
    assert local("embedder").predict(SIMILAR) == pytest.approx(vectors[1:] @ vectors[0], abs=1e-6)


def test_ranks():
    logits = np.float64(expected("reranker", TEXTS, QUERY))
    ranks = local("reranker").predict({"query": QUERY, "documents": TEXTS}, function_to_apply="sigmoid")
    assert ranks == [{"index": n, "score": pytest.approx(1 / (1 + np.exp(-logits[n])))} for n in np.argsort(-logits)]


def test_labels():
    model, (logits,) = local("classifier"), np.float64(expected("classifier", ["a cat"]))
    scores = np.exp(logits) / np.exp(logits).sum()
    best = [{"label": model.labels.names[n], "score": pytest.approx(scores[n])} for n in np.argsort(-logits)]
    assert model.predict("a cat") == [best]
    assert model.predict(["a cat", "a cat"], top_k=1) == [best[:1]] * 2


@pytest.mark.parametrize(("name", "task", "inputs", "parameters"), REQUESTS)
def test_every_way_of_asking_gives_the_same_answer(text_server, name, task, inputs, parameters):
    wanted = local(name).predict(inputs, **parameters)
    paths = [f"/models/{name}", f"/models/{name}/pipeline/{task}", f"/?model={name}", "/"]
    if name == "embedder":
        paths += [f"/models/{SOURCE}", f"/models/{SOURCE}/pipeline/{task}"]
    answers = [text_server.http.post(path, json={"inputs": inputs, "parameters": parameters}).json() for path in paths]
    with bytemill.Client(text_server.url) as client:
        answers.append(client.predict(name, inputs, **parameters))
    for answer in [*answers, local(name).predict(inputs, task, **parameters)]:
        assert np.array_equal(np.float32(answer), wanted) if task == "feature-extraction" else answer == wanted


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        (
            "classifier",
            {"inputs": "a", "parameters": {"candidate_labels": ["b"]}},
            400,
            "no parameter 'candidate_labels'",
        ),
        ("classifier", {"inputs": "a", "parameters": {"top_k": 0}}, 400, "top_k is 0"),
        ("classifier/pipeline/translation", {"inputs": "a"}, 400, "no task 'translation'; it has text-classification"),
        ("embedder", {"input": "a"}, 400, "has no inputs"),
        ("embedder", {"inputs": {"source_sentence": "a"}}, 400, "an object with source_sentence and sentences"),
        ("embedder", {"inputs": [[1, 2]]}, 400, "token ids"),
        ("edges", {"inputs": "a"}, 400, "use the infer route"),
        ("absent", {"inputs": "a"}, 404, "set model to one of"),
    ],
)
def test_refusals(text_server, path, body, status, words):
    refused(text_server.http.post(f"/models/{path}", json=body), status, words)


def test_the_rest_of_text_embeddings_inference(text_server):
    def post(path, **body):
        return text_server.http.post(path, json=body).json()

    assert post("/similarity", inputs=SIMILAR) == local("embedder").predict(SIMILAR)
    assert post("/embeddings", input=TEXTS) == post("/v1/embeddings", input=TEXTS)
    ranking = {"query": QUERY, "texts": TEXTS, "raw_scores": True}
    assert post("/", **ranking) == post("/rerank", **ranking)
    documents = {"query": QUERY, "documents": TEXTS, "top_n": 2, "return_documents": True}
    assert post("/rerank", **documents)["results"] == post("/v2/rerank", **documents)["results"]
    ids = [token["id"] for token in post("/tokenize", inputs="A cat")[0]]
    assert post("/decode", ids=ids) == ["a cat"]
    assert post("/decode", ids=[ids] * 2, skip_special_tokens=False) == ["[CLS] a cat [SEP]"] * 2
    assert "no token 99999" in post("/decode", ids=[99999])["error"]


def test_coheres_forms_of_a_vector(text_server):
    body = {"texts": TEXTS, "embedding_types": ["float", "base64", "int8", "uint8", "binary", "ubinary"]}
    found = text_server.http.post("/v2/embed", json=body).json()["embeddings"]
    vectors = np.array(expected("embedder", TEXTS))
    assert b"".join(map(base64.b64decode, found["base64"])) == np.float32(found["float"]).tobytes() == vectors.tobytes()
    assert abs(np.array(found["int8"]) / 127 - vectors).max() < 0.51 / 127
    assert np.array_equal(np.unpackbits(np.uint8(found["ubinary"]), axis=1), vectors > 0)
    for signed in ("int8", "binary"):
        assert np.array_equal(np.add(found[signed], 128), found["u" + signed])


def test_the_default_model_answers_and_no_other_takes_its_place(start_server):
    server = start_server("--default-model", "second", "--default-model", "reranker")
    raw = with_metadata("bytemill.description", lambda old: old | {"normalize": False})
    for name, content in {**model_files(), "second": raw}.items():
        server.http.put(f"/v2/repository/models/{name}", content=content).raise_for_status()

    def answered_by(path, **body):
        headers = server.http.post(path, json=body).raise_for_status().headers
        assert headers["bytemill-model-version"] == "1"
        return headers["bytemill-model"]

    for path, body in {
        "/embed": {"inputs": "a"},
        "/v1/embeddings": {"input": "a"},
        "/v2/embed": {"texts": ["a"]},
        "/api/embed": {"input": "a"},
        "/": {"inputs": "a"},
    }.items():
        assert answered_by(path, **body) == "second"
        assert answered_by(f"{path}?model=embedder", **body, model="a-placeholder") == "embedder"
    assert answered_by("/predict", inputs="a") == "classifier"
    assert answered_by("/rerank", query="a", texts=["b"]) == "reranker"
    with bytemill.Client(server.url) as client:  # the model's own vectors, where the route above normalizes
        assert abs(np.linalg.norm(client.embed("second", "a")) - 1) > 0.1
        assert np.linalg.norm(server.http.post("/", json={"inputs": "a"}).json()) == pytest.approx(1)
        client.unload("second")
        assert server.http.post("/embed", json={"inputs": "a"}).status_code == 503
        client.delete("second")
    refused(server.http.post("/embed", json={"inputs": "a"}), 404, "the default model 'second'")


@pytest.mark.parametrize("fields", [{"top_k": 1}, {"parameters": {"top_k": 1, "truncation": True, "normalize": None}}])
def test_a_parameter_chooses_the_kind_of_model_wherever_it_stands(text_server, fields):
    assert text_server.http.post("/", json={"inputs": "a cat"} | fields).headers["bytemill-model"] == "classifier"


def test_truncation_counts_beside_the_inputs_too(text_server):
    reply = text_server.http.post("/models/classifier", json={"inputs": "a cat " * 99, "truncation": False})
    assert "longer than the model's limit" in reply.json()["error"]


def test_raw_scores_are_logits_for_documents_too(text_server):
    body = {"query": QUERY, "documents": TEXTS[:1], "raw_scores": True}
    (result,) = text_server.http.post("/rerank", json=body).json()["results"]
    assert [np.float32(result["relevance_score"])] == expected("reranker", TEXTS[:1], QUERY)
