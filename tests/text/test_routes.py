"""The text routes' answers, from a real server, against the same models run in process on one text at a time."""

import base64
import json
import random
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.http.calls import connect, head, metric
from tests.servers import eventually
from tests.text.served import SOURCE, expected, local, model_files
from tests.text.test_front_end import with_metadata
from tests.text.texts import LONG, PLAIN, TEXTS

FILLED = [text for text in TEXTS if text]
QUERY = PLAIN[2]


@pytest.fixture
def post(text_server):
    def answer(path, **body):
        reply = text_server.http.post(path, json=body)
        assert reply.status_code == 200, reply.text
        return reply.json()

    return answer


def same_bits(found, wanted):
    return np.float32(found).tobytes() == np.float32(wanted).tobytes()


def token_count(name, items):
    return sum(tokens.length for tokens in local(name).front_end.tokenize(items))


def softmax(logits):
    weights = np.exp(np.float64(logits))
    return weights / weights.sum(-1, keepdims=True)


def test_openai_embeddings(post):
    wanted, tokens = expected("embedder", FILLED), token_count("embedder", FILLED)
    reply = post("/v1/embeddings", input=FILLED)
    assert same_bits([row["embedding"] for row in reply["data"]], wanted)
    assert [(row["object"], row["index"]) for row in reply["data"]] == [("embedding", n) for n in range(len(FILLED))]
    assert (reply["model"], reply["usage"]) == ("embedder", {"prompt_tokens": tokens, "total_tokens": tokens})
    rows = post("/v1/embeddings", input=FILLED, encoding_format="base64", user="someone")["data"]
    assert b"".join(base64.b64decode(row["embedding"]) for row in rows) == np.array(wanted).tobytes()


def test_a_body_is_json_whatever_curl_calls_it(text_server):
    headers = {"content-type": "application/x-www-form-urlencoded"}
    reply = text_server.http.post("/v1/embeddings", content='\ufeff{"input": "a cat"}', headers=headers)
    assert same_bits(reply.json()["data"][0]["embedding"], expected("embedder", ["a cat"])[0])


def test_dimensions_cut_and_then_normalize(post):
    (whole,) = post("/embed", inputs="a cat", normalize=False)
    assert abs(np.linalg.norm(whole) - 1) > 0.1
    assert same_bits(post("/embed", inputs="a cat", normalize=False, dimensions=5), [whole[:5]])
    cut = post("/v1/embeddings", input="a cat", dimensions=5)["data"][0]["embedding"]
    assert cut == pytest.approx(whole[:5] / np.linalg.norm(whole[:5]), abs=1e-6)


def test_openais_vectors_are_normalized_whatever_the_model_says(text_server, post):
    raw = with_metadata("bytemill.description", lambda old: old | {"normalize": False})
    text_server.http.put("/v2/repository/models/raw", content=raw).raise_for_status()
    try:
        unit, whole = (
            post("/v1/embeddings", input="a", model="raw", **more)["data"][0]["embedding"]
            for more in ({}, {"normalize": False})
        )
    finally:
        text_server.http.delete("/v2/repository/models/raw").raise_for_status()
    assert abs(np.linalg.norm(whole) - 1) > 0.1
    assert unit == pytest.approx(whole / np.linalg.norm(whole), abs=1e-6)


def test_a_prompt_goes_before_each_text(post):
    assert same_bits(post("/embed", inputs="a cat", prompt_name="query"), expected("embedder", ["a question: a cat"]))


def test_cuts_are_counted_and_may_be_from_the_left(text_server, post):
    before = {name: metric(text_server, f"{name}_total", model="embedder") for name in ("tokens", "truncated_texts")}
    texts = [LONG[1], "a cat", LONG[2]]
    assert text_server.http.post("/embed", json={"inputs": texts}).headers["bytemill-truncated"] == "2"
    assert metric(text_server, "truncated_texts_total", model="embedder") == before["truncated_texts"] + 2
    assert metric(text_server, "tokens_total", model="embedder") == before["tokens"] + token_count("embedder", texts)
    ends = [start + LONG[1] for start in ("one ", "two ")]
    assert same_bits(*post("/embed", inputs=ends, truncation_direction="Left"))
    assert not same_bits(*post("/embed", inputs=ends))


def test_a_model_goes_by_its_source_too(text_server, post):
    for name in ("embedder", SOURCE, SOURCE.lower(), f"hf://{SOURCE}", None):
        assert post("/v1/embeddings", input="a cat", model=name)["model"] == "embedder"
    listed = {row["id"]: (row["kind"], row["source"]) for row in text_server.http.get("/v1/models").json()["data"]}
    assert listed == {name: (name, SOURCE if name == "embedder" else None) for name in model_files()}


def test_with_two_embedders_a_request_must_choose(text_server, post):
    text_server.http.put("/v2/repository/models/second", content=model_files()["embedder"]).raise_for_status()
    try:
        error = text_server.http.post("/v1/embeddings", json={"input": "a cat"}).json()["error"]
        assert error["param"] == "model" and "'embedder', 'second'" in error["message"]
        assert post("/v1/embeddings", input="a cat", model="second")["model"] == "second"
    finally:
        text_server.http.delete("/v2/repository/models/second").raise_for_status()
    assert post("/v1/embeddings", input="a cat")["model"] == "embedder"


def test_rerankers_put_the_best_first(post):
    logits = np.array(expected("reranker", TEXTS, QUERY))
    order = np.argsort(-logits, kind="stable").tolist()
    raw = post("/rerank", query=QUERY, texts=TEXTS, raw_scores=True, return_text=True)
    assert [(row["index"], row["text"]) for row in raw] == [(index, TEXTS[index]) for index in order]
    assert same_bits([row["score"] for row in raw], logits[order])
    scores = [row["score"] for row in post("/rerank", query=QUERY, texts=TEXTS)]
    assert scores == pytest.approx(1 / (1 + np.exp(-np.float64(logits[order]))), rel=1e-6)
    documents = [{"text": text, "id": index} for index, text in enumerate(TEXTS)]
    assert post("/v1/rerank", query=QUERY, documents=documents, top_n=3, return_documents=True)["results"] == [
        {"index": index, "relevance_score": score, "document": documents[index]}
        for index, score in zip(order[:3], scores, strict=False)
    ]


def test_max_tokens_per_doc(post):
    reply = post("/v2/rerank", query=QUERY, documents=["a a a b", "a a a c"], max_tokens_per_doc=3)
    assert len({row["relevance_score"] for row in reply["results"]}) == 1
    assert reply["usage"]["total_tokens"] == 2 * token_count("reranker", [(QUERY, "a a a")])


def test_classify_and_predict(post):
    labels, wanted = local("classifier").description.labels, softmax(expected("classifier", PLAIN))
    reply = post("/v2/models/classifier/versions/1/classify?top=2", text=PLAIN)
    assert (reply["model_name"], reply["model_version"]) == ("classifier", "1")
    predictions = post("/predict", inputs=[[text] for text in PLAIN])
    for classes, predicted, scores in zip(reply["results"], predictions, wanted, strict=True):
        best = [{"label": labels[n], "score": pytest.approx(scores[n], rel=1e-6)} for n in np.argsort(-scores)]
        assert predicted == best
        assert classes == [row | {"index": labels.index(row["label"])} for row in best[:2]]
    assert post("/predict", inputs=PLAIN[0]) == predictions[0]
    (pair,) = post("/predict", inputs=[QUERY, PLAIN[3]], model="reranker", raw_scores=True)
    assert same_bits([pair["score"]], expected("reranker", [PLAIN[3]], QUERY))


def test_tokenize_counts_bytes(post):
    text = "é a"
    (tokens,) = post("/tokenize", inputs=text)
    assert [token["special"] for token in tokens] == [True, False, False, True]
    assert [text.encode()[token["start"] : token["stop"]].decode() for token in tokens[1:-1]] == ["é", "a"]
    assert post("/tokenize", inputs=[text] * 2, add_special_tokens=False) == [tokens[1:-1]] * 2


def test_the_limit_on_listed_tokens_counts_characters_in_a_large_body_too(text_server):
    body = json.dumps({"inputs": "é" * 2**18})
    assert len(body) > 2**20 and len(text_server.http.post("/tokenize", content=body).json()[0]) == 3


def test_info_and_health(text_server):
    info = text_server.http.get("/info").json()
    assert (info["model_id"], info["model_type"]) == (SOURCE, {"embedding": {"pooling": "mean"}})
    assert info["max_input_length"] == local("embedder").front_end.settings.max_tokens
    other = text_server.http.get("/info", params={"model": "classifier"}).json()
    assert (other["model_dtype"], other["model_type"]["classifier"]["id2label"]["0"]) == ("int8", "négatif")
    assert text_server.http.get("/health").status_code == 200


def test_bytes_on_the_infer_route(text_server, post):
    tensor = {"name": "text", "datatype": "BYTES", "shape": [len(TEXTS)], "data": TEXTS}
    (output,) = post("/v2/models/embedder/infer", inputs=[tensor])["outputs"]
    assert same_bits(output["data"], np.ravel(expected("embedder", TEXTS)))
    (cut,) = post("/v2/models/embedder/infer", inputs=[tensor], parameters={"dimensions": 3})["outputs"]
    assert cut["shape"] == [len(TEXTS), 3]
    headers = {"inference-header-content-length": "0"}
    raw = text_server.http.post("/v2/models/embedder/infer", content="a café", headers=headers)
    assert raw.content.endswith(expected("embedder", ["a café"])[0].tobytes())


def test_megabytes_of_text_in_json(post):
    texts = ['say "data": [1] ' * 50_000, "a cat " * 200_000]
    tensor = {"name": "text", "datatype": "BYTES", "shape": [2], "data": texts}
    wanted = expected("embedder", texts)
    assert same_bits(post("/v2/models/embedder/infer", inputs=[tensor])["outputs"][0]["data"], np.ravel(wanted))
    assert same_bits(post("/embed", inputs=texts), wanted)
    ranked = post("/v2/rerank", query="é " * 999, documents=[{"text": text} for text in texts], return_documents=True)
    assert [row["document"]["text"] for row in ranked["results"]] == [texts[row["index"]] for row in ranked["results"]]


def test_the_longest_list(post):
    texts = [str(number % 7) for number in range(2048)]
    assert same_bits(post("/embed", inputs=texts), np.resize(expected("embedder", texts[:7]), (2048, 32)))


def test_concurrent_callers_get_the_bits_that_they_would_alone(text_server, post):
    """The classifier is int8, where a scale shared between callers would show."""
    wanted = {name: dict(zip(TEXTS, expected(name, TEXTS), strict=True)) for name in ("classifier", "embedder")}

    def ask(seed):
        draw = random.Random(seed)
        name, texts = draw.choice(list(wanted)), draw.choices(TEXTS, k=draw.choice([1, 1, 1, 3, 60]))
        tensor = {"name": "text", "datatype": "BYTES", "shape": [len(texts)], "data": texts}
        (output,) = post(f"/v2/models/{name}/infer", inputs=[tensor])["outputs"]
        return same_bits(output["data"], np.ravel([wanted[name][text] for text in texts]))

    with ThreadPoolExecutor(16) as threads:
        assert all(threads.map(ask, range(200)))


def test_a_client_that_hangs_up_ends_its_request(text_server):
    before = metric(text_server, "errors_total", cause="client_left")
    body = json.dumps({"inputs": [LONG[1]] * 2048}).encode()
    with connect(text_server, head(len(body), path="/embed") + body) as connection:
        connection.shutdown(socket.SHUT_WR)
        eventually(lambda: metric(text_server, "errors_total", cause="client_left") == before + 1)


def test_a_request_that_names_no_model_follows_the_repository(start_server, text_server):
    """The change is made through another server on the same folder, as it would be by another worker."""
    other, route = start_server(repository=text_server.repository), "/v2/repository/models/classifier"
    assert other.http.post("/predict", json={"inputs": "a"}).json()[0]["label"] != "LABEL_0"
    text_server.http.put(route, content=model_files()["reranker"]).raise_for_status()
    try:
        assert "2 models are rerankers" in other.http.post("/predict", json={"inputs": "a"}).text
    finally:
        text_server.http.delete(f"{route}/versions/2").raise_for_status()
    assert len(other.http.post("/predict", json={"inputs": "a"}).json()) == 3
