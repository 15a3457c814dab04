"""What a push does with an embedder that the server has seen before, or that differs from it."""

import pytest

import bytemill
from tests.command_line import run_command
from tests.text.tiny import TINY, tiny_file


@pytest.fixture
def client(text_server):
    with bytemill.Client(text_server.url) as client:
        yield client
        client.delete("pushed")


def test_a_push_warns_only_when_the_vectors_will_not_match(client, tmp_path):
    def warnings(name, precision, **options):
        (tmp_path / "model.onnx").write_bytes(tiny_file(name, precision))
        return client.push("pushed", tmp_path / "model.onnx", **options).warnings

    assert warnings("bert-embedder", "float32") == warnings("bert-embedder", "int8") == ()
    (warning,) = warnings("mpnet-embedder", "float32", stage=True)  # of the same width
    assert "vectors will not match those of version 2" in warning
    assert client.promote("pushed").warnings == (warning,)


def test_the_same_bytes_add_no_version_if_changed(client, text_server, tmp_path):
    def push(name, **options):
        (tmp_path / "model.onnx").write_bytes(tiny_file(name))
        version = client.push("pushed", tmp_path / "model.onnx", if_changed=True, **options)
        return int(version), version.unchanged

    assert [push("bert-embedder"), push("bert-embedder")] == [(1, False), (1, True)]
    assert [push("bert-dense", stage=True), push("bert-dense", stage=True)] == [(2, False), (2, True)]
    assert push("bert-dense") == (3, False)  # a staged version does not serve
    assert push("bert-embedder") == (4, False)
    client.unload("pushed")
    assert push("bert-embedder") == (5, False)
    command = "push", TINY / "bert-embedder", "--name", "pushed", "--if-changed", "--url", text_server.url
    assert run_command(*command).out == "pushed version 6 is being served\n"
    assert run_command(*command).out == "pushed version 6 has the same bytes, so no version was added\n"
