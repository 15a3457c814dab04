import pytest

from tests.servers import Server
from tests.text.hub import Hub
from tests.text.served import add_text_models
from tests.text.tiny import copy_of


@pytest.fixture(autouse=True)
def away_from_the_developers_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BYTEMILL_CACHE_DIR", str(tmp_path / "default-cache"))


@pytest.fixture(autouse=True)
def cutting_long_texts(monkeypatch):
    """The tiny models take few tokens, and their references were made from cut texts."""
    monkeypatch.setenv("BYTEMILL_TRUNCATE", "1")


@pytest.fixture
def hub(tmp_path):
    """A hub with one model, `an/embedder`. Only a process that is given `hub.env` uses it."""
    running = Hub(tmp_path / "hub-home")
    running.models["an/embedder"] = copy_of("bert-embedder", tmp_path / "published")
    yield running
    running.close()


@pytest.fixture(scope="session")
def text_server(tmp_path_factory):
    """A server that cuts texts, with the examples, `embedder`, `reranker` and `classifier`. Remove what you add."""
    running = Server(tmp_path_factory.mktemp("text-server"), "--examples", "--threads", 2, "--truncate")
    try:
        add_text_models(running)
        yield running
    finally:
        running.kill()
