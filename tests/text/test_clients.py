"""Other projects' clients, unchanged, and our own, against a real server's text models."""

import asyncio

import numpy as np
import pytest
import tritonclient.http as triton

import bytemill
from tests.text.served import SOURCE, expected, local
from tests.text.texts import LONG, PLAIN, TEXTS

FILLED = [text for text in TEXTS if text]
QUERY = PLAIN[2]


@pytest.fixture(autouse=True)
def no_reports_to_third_parties(monkeypatch):
    for name in ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")
    for name in ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES"):
        monkeypatch.setenv(f"LITELLM_LOCAL_{name}", "True")  # or it downloads them
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)  # or it asks the hub for a name
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")


@pytest.fixture(scope="module")
def vectors():
    return np.array(expected("embedder", FILLED))


@pytest.fixture(scope="module")
def order():
    return np.argsort(-np.array(expected("reranker", PLAIN, QUERY)), kind="stable").tolist()


def test_openai(text_server, vectors):
    import openai  # these clients are slow to import

    with openai.OpenAI(base_url=f"{text_server.url}/v1", api_key="none", max_retries=0) as client:
        for options in ({}, {"encoding_format": "float"}):
            reply = client.embeddings.create(model=SOURCE, input=FILLED, **options)
            assert np.array_equal(np.float32([row.embedding for row in reply.data]), vectors)
        assert len(client.embeddings.create(model="embedder", input="a", dimensions=8).data[0].embedding) == 8
        assert {model.id for model in client.models.list()} == {"embedder", "reranker", "classifier"}
        assert client.models.retrieve(SOURCE).id == "embedder"
        with pytest.raises(openai.NotFoundError, match="set model to one of 'embedder'") as refusal:
            client.embeddings.create(model="text-embedding-3-small", input="a")
        assert refusal.value.code == "model_not_found"
        with pytest.raises(openai.BadRequestError, match="token ids") as refusal:
            client.embeddings.create(model="embedder", input=[[9906, 1917]])
        assert (refusal.value.type, refusal.value.param) == ("invalid_request_error", "input")


def test_cohere(text_server, order):
    import cohere

    first, second = (kind("none", base_url=text_server.url) for kind in (cohere.Client, cohere.ClientV2))
    results = first.rerank(query=QUERY, documents=[{"text": text} for text in PLAIN], return_documents=True).results
    assert [(row.index, row.document.text) for row in results] == [(index, PLAIN[index]) for index in order]
    results = second.rerank(model="reranker", query=QUERY, documents=PLAIN, top_n=3).results
    assert [row.index for row in results] == order[:3]
    with pytest.raises(cohere.BadRequestError, match="is an embedder"):
        second.rerank(model="embedder", query=QUERY, documents=PLAIN)


def test_coheres_embed(text_server, vectors):
    import cohere

    first, second = (kind("none", base_url=text_server.url) for kind in (cohere.Client, cohere.ClientV2))

    def embed(input_type="search_document", **options):
        reply = second.embed(model="embedder", input_type=input_type, embedding_types=["float"], **options)
        return np.float32(reply.embeddings.float_)

    assert np.array_equal(embed(texts=FILLED), vectors)
    assert np.array_equal(np.float32(first.embed(texts=FILLED, input_type="clustering").embeddings), vectors)
    assert np.array_equal(embed(inputs=[{"content": [{"type": "text", "text": FILLED[0]}]}]), vectors[:1])
    assert np.array_equal(embed("search_query", texts=["a cat"]), expected("embedder", ["a question: a cat"]))
    assert np.array_equal(embed(texts=["a a b"], max_tokens=2), expected("embedder", ["a a"]))
    assert np.array_equal(*embed(texts=[start + LONG[1] for start in ("one ", "two ")], truncate="START"))
    assert embed(texts=["a"], output_dimension=8).shape == (1, 8)
    with pytest.raises(cohere.BadRequestError, match="text 0 is longer"):
        embed(texts=LONG, truncate="NONE")


def test_ollama(text_server, vectors):
    import ollama

    client = ollama.Client(text_server.url)
    (listed,) = client.list().models
    reply = client.embed(listed.model, FILLED, keep_alive="5m")
    assert np.array_equal(np.float32(reply.embeddings), vectors) and reply.prompt_eval_count > len(FILLED)
    assert len(client.embed(SOURCE, "a cat", dimensions=8).embeddings[0]) == 8
    assert client.embed("embedder").embeddings == []
    raw = local("embedder").predict("a cat", normalize=False)
    assert np.array_equal(np.float32([client.embeddings("embedder", "a cat").embedding]), raw)
    with pytest.raises(ollama.ResponseError, match=r"set model to one of 'embedder' \(status code: 404"):
        client.embed("nomic-embed-text:latest", "a cat")


def test_litellm(text_server, vectors, order):
    import litellm

    litellm.telemetry = False
    url = text_server.url
    for provider, base in {"ollama": url, "openai": f"{url}/v1", "cohere": f"{url}/v2/embed", "infinity": url}.items():
        reply = litellm.embedding(f"{provider}/embedder", FILLED, api_base=base, api_key="none")
        assert np.array_equal(np.float32([row["embedding"] for row in reply.data]), vectors), provider
    for provider in ("infinity", "hosted_vllm", "huggingface", "cohere"):
        reply = litellm.rerank(
            f"{provider}/reranker", QUERY, PLAIN, api_base=url, api_key="none", return_documents=False
        )
        assert [row["index"] for row in reply.results] == order, provider


def test_langchain(text_server, vectors, order):
    from langchain_cohere import CohereRerank
    from langchain_core.documents import Document
    from langchain_openai import OpenAIEmbeddings

    embedder = OpenAIEmbeddings(
        model="embedder", base_url=f"{text_server.url}/v1", api_key="none", check_embedding_ctx_length=False
    )
    assert np.array_equal(np.float32(embedder.embed_documents(FILLED * 25)), np.tile(vectors, (25, 1)))
    assert np.array_equal(np.float32(embedder.embed_query(FILLED[0])), vectors[0])
    reranker = CohereRerank(model="reranker", base_url=text_server.url, cohere_api_key="none", top_n=2)
    best = reranker.compress_documents([Document(text) for text in PLAIN], QUERY)
    assert [document.page_content for document in best] == [PLAIN[index] for index in order[:2]]


def test_the_hubs_client(text_server, vectors):
    from huggingface_hub import AsyncInferenceClient, InferenceClient
    from langchain_huggingface import HuggingFaceEndpointEmbeddings

    for path in ("", "/embed", "/models/embedder"):
        found = InferenceClient(text_server.url + path, token="none").feature_extraction(FILLED[0], truncate=True)
        assert np.array_equal(found, vectors[:1])
    client = InferenceClient(text_server.url, token="none")
    assert client.feature_extraction(FILLED, dimensions=4).shape == (len(FILLED), 4)
    assert client.sentence_similarity(FILLED[0], FILLED[1:4]) == pytest.approx(vectors[1:4] @ vectors[0], abs=1e-6)
    best = [{"label": one.label, "score": one.score} for one in client.text_classification("a cat", top_k=2)]
    assert [best] == local("classifier").predict("a cat", top_k=2)
    embedder = HuggingFaceEndpointEmbeddings(model=SOURCE, huggingfacehub_api_token="none")
    embedder.client = client  # its constructor refuses a URL
    embedder.async_client = AsyncInferenceClient(text_server.url, token="none")
    for found in (embedder.embed_documents(PLAIN), asyncio.run(embedder.aembed_documents(PLAIN))):
        assert np.array_equal(np.float32(found), vectors[: len(PLAIN)])


@pytest.mark.parametrize("binary", [True, False])
def test_tritonclient(text_server, binary):
    def tensor(name, texts):
        return triton.InferInput(name, [len(texts)], "BYTES").set_data_from_numpy(np.array(texts, object), binary)

    with triton.InferenceServerClient(f"127.0.0.1:{text_server.port}") as client:
        assert client.get_model_metadata("embedder")["inputs"] == [{"name": "text", "datatype": "BYTES", "shape": [-1]}]
        assert client.get_model_config("embedder")["input"][0]["data_type"] == "TYPE_STRING"
        scores = client.infer("reranker", [tensor("query", [QUERY]), tensor("text", TEXTS)]).as_numpy("score")
        assert np.array_equal(scores, expected("reranker", TEXTS, QUERY))
        wanted = [triton.InferRequestedOutput("logits", class_count=3)]
        (classes,) = client.infer("classifier", [tensor("text", ["a cat"])], outputs=wanted).as_numpy("logits")
    assert [int(entry.split(b":")[1]) for entry in classes] == np.argsort(
        -expected("classifier", ["a cat"])[0]
    ).tolist()


def test_our_client(text_server, vectors, order):
    with bytemill.Client(text_server.url) as client:
        assert np.array_equal(client.embed("embedder", iter(FILLED)), vectors)
        assert client.embed("embedder", "a cat", dimensions=4, prompt_name="query").shape == (1, 4)
        assert np.array_equal(client.infer("embedder", {"text": FILLED})["embedding"], vectors)
        assert np.array_equal(client.infer("embedder", {"text": FILLED[0]})["embedding"], vectors[:1])
        assert [row.position for row in client.rerank("reranker", QUERY, PLAIN, top=4)] == order[:4]
        ((best,),) = client.classify("classifier", "a cat", top=1)
        assert best.label == local("classifier").description.labels[np.argmax(expected("classifier", ["a cat"]))]
        for too_long in (
            lambda: client.embed("embedder", LONG, truncate=False),
            lambda: client.rerank("reranker", QUERY, LONG, truncate=False),
            lambda: client.infer("embedder", {"text": LONG}, parameters={"truncate": False}),
        ):
            with pytest.raises(bytemill.ServerError, match=r"^text 0 is longer than the model's limit"):
                too_long()
        for broken in (
            lambda: client.embed("embedder", "\ud83d"),
            lambda: client.infer("embedder", {"text": "\ud83d"}),
        ):
            with pytest.raises(bytemill.InvalidArgument, match="valid Unicode"):
                broken()


def test_our_asyncio_client(text_server, vectors):
    async def embed_each():
        async with bytemill.AsyncClient(text_server.url) as client:
            return await asyncio.gather(*(client.embed("embedder", text) for text in FILLED))

    assert np.array_equal(np.concatenate(asyncio.run(embed_each())), vectors)
