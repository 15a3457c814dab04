"""Each text API refuses in its own form, and names the cause."""

import json

import pytest

from tests.http.calls import connect, head, in_flight, refused
from tests.text.served import add_text_models
from tests.text.test_front_end import with_metadata
from tests.text.texts import LONG

MANY = ["a"] * 2049


def send(server, path, body, **headers):
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    return server.http.post(path, content=content, headers=headers)


def ids(value):
    return value if isinstance(value, str) else ""


@pytest.mark.parametrize(
    ("body", "status", "param", "words"),
    [
        (b"", 400, None, "the body is empty"),
        (b'{"input": ', 400, None, "not valid JSON"),
        (b'{"input": "caf\xe9"}', 400, None, "not valid Unicode"),
        ({"input": "half a pair: \ud83d"}, 400, None, "not valid Unicode"),
        ({}, 400, "input", "has no input"),
        ({"input": None}, 400, "input", "input is null"),
        ({"input": ""}, 400, "input", "input is an empty string"),
        ({"input": []}, 400, "input", "empty list"),
        ({"input": ["a", ""]}, 400, "input", "input[1] is an empty string"),
        ({"input": ["a", {}]}, 400, "input", "input[1] is {}"),
        ({"input": [1, 2]}, 400, "input", "check_embedding_ctx_length=False"),
        ({"input": [[1, 2]]}, 400, "input", "token ids"),
        ({"input": [[12345] * 500] * 1000}, 400, "input", "holds token ids"),
        ({"input": MANY}, 400, "input", "2049 texts, but --max-texts is 2048"),
        ({"input": ["a", LONG[1]], "truncate": False}, 400, "input", "text 1 is longer than the model's limit"),
        ({"input": ["a cat"] * 2000 + LONG, "truncate": False}, 400, "input", "text 2000 is longer"),
        ({"input": "a", "dimensions": 33}, 400, "dimensions", "width, 32"),
        ({"input": "a", "dimensions": 0}, 400, "dimensions", "dimensions is 0"),
        ({"input": "a", "encoding_format": "int8"}, 400, "encoding_format", "'float' or 'base64'"),
        ({"input": "a", "prompt_name": "poem"}, 400, None, "no prompt 'poem'"),
        ({"input": "a", "model": "reranker"}, 400, "model", "is a reranker; use /v2/rerank"),
        ({"input": "a", "model": "edges"}, 400, "model", "not a text model"),
        ({"input": "a", "model": "text-embedding-3-small"}, 404, None, "set model to one of 'embedder'"),
        ({"input": "a", "model": "another/owner"}, 404, None, "no model 'another/owner'"),
        ({"input": "a", "model": "not a name!"}, 404, None, "no model 'not a name!'"),
        ({"input": "a", "parameters": {"timeout": 1}}, 503, None, "timeout of 1 microseconds"),
    ],
    ids=ids,
)
def test_openai(text_server, body, status, param, words):
    reply = send(text_server, "/v1/embeddings", body)
    error = reply.json()["error"]
    assert words in error["message"]
    assert (reply.status_code, error["param"], error.keys()) == (status, param, {"message", "type", "param", "code"})


@pytest.mark.parametrize(
    ("changes", "status", "words"),
    [
        ({"query": ""}, 400, "query is an empty string"),
        ({"query": ["a"]}, 400, "query is ['a']"),
        ({"documents": []}, 400, "empty list"),
        ({"documents": "a"}, 400, "must be a list"),
        ({"documents": [{"title": "a"}]}, 400, "documents[0] has no text"),
        ({"documents": MANY}, 400, "--max-texts"),
        ({"top_n": 0}, 400, "top_n is 0"),
        ({"rank_fields": ["title"]}, 400, "rank_fields is not supported"),
        ({"model": "embedder"}, 400, "needs a reranker"),
        ({"model": "rerank-v3.5"}, 404, "set model to one of 'reranker'"),
    ],
    ids=ids,
)
def test_cohere(text_server, changes, status, words):
    reply = send(text_server, "/v2/rerank", {"query": "a", "documents": ["b"]} | changes)
    assert (reply.status_code, list(reply.json())) == (status, ["message"])
    assert words in reply.json()["message"]


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("/embed", {"inputs": []}, 400, "empty list"),
        ("/embed", {"inputs": ""}, 400, "empty string"),
        ("/embed", {"inputs": [101, 102]}, 422, "token ids"),
        ("/embed", {"inputs": "\udc00"}, 422, "not valid Unicode"),
        ("/embed", {"inputs": MANY}, 422, "--max-texts"),
        ("/embed", {"inputs": LONG[1], "truncate": False}, 422, "ask for it to be cut"),
        ("/embed", {"inputs": "a", "truncation_direction": "up"}, 422, "truncation_direction is 'up'"),
        ("/rerank", {"query": "a", "texts": []}, 400, "empty list"),
        ("/rerank", {"query": "a", "texts": ["b"], "model": "classifier"}, 422, "is a classifier"),
        ("/predict", {"inputs": ["a", "b", "c"]}, 422, 'A batch is [["a"], ["b"]]'),
        ("/predict", {"inputs": [["a"], []]}, 400, "inputs[1] is an empty list"),
        ("/predict", {"inputs": "a", "model": "embedder"}, 422, "is an embedder"),
        ("/tokenize", {"inputs": "a " * 200_000}, 422, "400,000 characters"),
    ],
    ids=ids,
)
def test_text_embeddings_inference(text_server, path, body, status, words):
    reply = send(text_server, path, body)
    assert words in reply.json()["error"]
    assert (reply.status_code, reply.json()["error_type"]) == (status, "Empty" if status == 400 else "Validation")


def tensor(data, name="text", datatype="BYTES", **parameters):
    inputs = [{"name": name, "datatype": datatype, "shape": [len(data)], "data": data}]
    return {"inputs": inputs, "parameters": parameters}


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("embedder/infer", tensor([]), 400, "no texts"),
        ("embedder/infer", tensor(MANY), 413, "--max-texts"),
        ("embedder/infer", tensor([101], datatype="INT64"), 400, "datatype INT64; it must be BYTES"),
        ("embedder/infer", tensor(["a"], name="input_ids"), 400, "takes ['text']"),
        ("embedder/infer", tensor(["a"], truncate="no"), 400, "true or false"),
        ("embedder/infer", tensor(LONG, truncate=False), 413, "ask for it to be cut"),
        ("reranker/infer", tensor(["a"]), 400, "'query' is missing"),
        ("classifier/infer", tensor(["a"], dimensions=2), 400, "is for embedders"),
        ("classifier/classify?top=0", {"text": "a"}, 400, "top is '0'"),
        ("classifier/classify", {"inputs": "a"}, 400, "has no text"),
        ("embedder/classify", {"text": "a"}, 400, "is an embedder"),
        ("absent/classify", {"text": "a"}, 404, "no model"),
    ],
    ids=ids,
)
def test_the_inference_protocol(text_server, path, body, status, words):
    refused(send(text_server, f"/v2/models/{path}", body), status, words)


def test_bytes_that_are_not_utf_8(text_server):
    reply = send(text_server, "/v2/models/embedder/infer", b"caf\xe9", **{"inference-header-content-length": "0"})
    refused(reply, 400, "text 0 is not valid Unicode at 3")


@pytest.mark.parametrize(
    "change",
    [
        lambda old: "{",
        lambda old: old | {"model": {"type": "WordPiece"}},
        lambda old: old | {"normalizer": {"type": "Precompiled", "precompiled_charsmap": "AAAA"}},  # the library panics
    ],
)
def test_an_upload_with_a_broken_tokenizer(text_server, change):
    reply = text_server.http.put("/v2/repository/models/broken", content=with_metadata("bytemill.tokenizer", change))
    refused(reply, 400, "tokenizer cannot be used")
    assert send(text_server, "/embed", {"inputs": "a cat"}).status_code == 200


def test_a_token_guards_every_route_but_health(start_server):
    server = start_server(env={"BYTEMILL_API_KEY": "secret", "BYTEMILL_ADMIN_TOKEN": "secret"})
    assert server.http.get("/health").status_code == 200
    for path, key in {"/v1/embeddings": "error", "/v1/rerank": "message", "/embed": "error_type"}.items():
        reply = send(server, path, {})
        assert reply.status_code == 401 and key in reply.json()
    assert {server.http.get(path).status_code for path in ("/v1/models", "/info")} == {401}
    server.http.headers["authorization"] = "Bearer secret"
    refused(send(server, "/embed", {"inputs": "a"}), 404, "this server has no embedder")
    add_text_models(server)
    assert send(server, "/embed", {"inputs": "a"}).status_code == 200


def test_overload_has_each_apis_status_and_may_be_retried(start_server):
    server = start_server("--max-queue", 1)
    with connect(server, head(10, path="/embed")):  # its body never comes
        in_flight(server, 1)
        replies = {path: send(server, path, {}) for path in ("/v1/embeddings", "/v2/rerank", "/embed")}
    assert [(reply.status_code, reply.headers["retry-after"]) for reply in replies.values()] == [
        (status, "1") for status in (503, 503, 429)
    ]
    assert replies["/embed"].json()["error_type"] == "Overloaded"
