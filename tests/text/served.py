"""One tiny model of each kind, as a server holds them and as they run in process."""

from functools import cache

from tests.text.test_front_end import with_metadata
from tests.text.tiny import load_bytes, tiny_file

SOURCE = "An-Owner/Tiny-Embedder"


@cache
def model_files():
    return {
        "embedder": with_metadata("bytemill.description", lambda old: old | {"source": SOURCE}),
        "reranker": tiny_file("bert-reranker"),
        "classifier": tiny_file("distilbert-classifier", "int8"),
    }


@cache
def local(name):
    return load_bytes(model_files()[name])


def expected(name, texts, query=None):
    """The model's output for each text, each run by itself."""
    extra = {} if query is None else {"query": [query]}
    return [next(iter(local(name).run({"text": [text]} | extra).values()))[0] for text in texts]


def add_text_models(server):
    for name, content in model_files().items():
        server.http.put(f"/v2/repository/models/{name}", content=content).raise_for_status()
