"""Published text models behind a server: its memory, the manual's commands and the example."""

import sys
from contextlib import closing

import pytest

from tests.ports import reserved_port
from tests.test_manual import BLOCK, ROOT, Reader
from tests.text.texts import TEXTS

MINILM = "hf://sentence-transformers/all-MiniLM-L6-v2"


@pytest.fixture
def reader(tmp_path):
    from huggingface_hub.constants import HF_HUB_CACHE

    with reserved_port() as port, reserved_port() as grpc_port, closing(Reader(tmp_path, port, grpc_port)) as reader:
        reader.env["HF_HUB_CACHE"] = HF_HUB_CACHE  # the reader has a cache folder of its own
        yield reader


def test_minilm_serves_in_under_200_mib(start_server):
    """The peak counts, from the first start, which converts the model, through the longest list."""
    server = start_server("--threads", 2, repository=MINILM, fork=False)
    reply = server.http.post(
        "/v1/embeddings", json={"input": (["a cat"] * 400 + TEXTS[-3:]) * 5 + TEXTS[:30], "truncate": True}
    )
    assert len(reply.json()["data"]) == 2045
    print(
        f"MiniLM: {server.memory('VmRSS') / 2**20:.0f} MiB resident, {server.memory('VmHWM') / 2**20:.0f} at the peak"
    )
    assert server.memory("VmHWM") < 200 * 2**20


def test_the_manual_and_the_example(reader):
    page = (ROOT / "docs/text-models.md").read_text()
    for language, code, expected in BLOCK.findall(page[: page.index("## Kinds of model")]):
        assert expected in reader.follow(language, code)
    printed = reader.run(sys.executable, ROOT / "examples/search_and_rerank.py")
    print(printed)
    assert "Knead" in printed.splitlines()[1]
