"""`bytemill serve` with several sources, a precision and prompts."""

import sys

import numpy as np
import pytest

import bytemill
from bytemill.cli.serve_sources import with_sources
from bytemill.serving.settings import Settings
from tests.command_line import one_line_error, run_command
from tests.graph.onnx_files import model_of, normal
from tests.text.headed import TOPICS, headed_file, headed_folder, headed_model
from tests.text.tiny import TINY, tiny_file, tiny_model

PROMPTS = "--prompt", "passage=the text: ", "--prompt", "sum=a=b ", "--default-prompt", "passage"


def vector(model, text):
    return model.run({"text": [text]})["embedding"]


@pytest.fixture
def files(tmp_path, monkeypatch):
    """The working folder holds two files of models, and two folders of models."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("bytemill.serving.telemetry.logs.configure", lambda as_json: None)
    for name in ("a.onnx", "b=c.onnx", "models/pushed/1/model.onnx", "more/other.onnx"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(tiny_file("mpnet-embedder"))
    return tmp_path


def test_one_command_serves_them_all_and_the_first_of_a_kind_answers(hub, start_server, files):
    weights = normal(64, 64)
    (files / "dense.onnx").write_bytes(
        model_of("(float[N,64] x) => (float[N,64] y) { y = MatMul(x, w) }", w=weights).SerializeToString()
    )
    (files / "rank.onnx").write_bytes(tiny_file("bert-reranker", "float16"))
    sources = "a.onnx", "dense.onnx", "models", "ranker=rank.onnx"
    server = start_server(*sources, "--precision", "FLOAT16", *PROMPTS, repository="z=hf://an/embedder", env=hub.env)
    index = server.http.post("/v2/repository/index").json()
    assert [row["name"] for row in index] == ["a", "dense", "pushed", "ranker", "z"]

    def embed(**fields):
        return np.float32(server.http.post("/embed", json={"inputs": "a cat"} | fields).raise_for_status().json())

    first = tiny_model("bert-embedder", "float16")
    np.testing.assert_array_equal(embed(), vector(first, "the text: a cat"))
    np.testing.assert_array_equal(embed(prompt_name="sum"), vector(first, "a=b a cat"))
    np.testing.assert_array_equal(embed(prompt_name="query"), vector(first, "a question: a cat"))  # the folder's own
    second = bytemill.load(files / "a.onnx", precision="float16")
    for name in ("a", "pushed"):
        np.testing.assert_array_equal(embed(model=name), vector(second, "the text: a cat"))
    (ranked,) = server.http.post("/rerank", json={"query": "pets", "texts": ["a cat"], "raw_scores": True}).json()
    unprompted = bytemill.load(files / "rank.onnx").run({"query": ["pets"], "text": ["a cat"]})["score"]
    assert np.float32(ranked["score"]) == unprompted[0]

    with bytemill.Client(server.url) as client:
        found = client.infer("dense", {"x": np.eye(64, dtype=np.float32)})["y"]
        np.testing.assert_array_equal(found, weights.astype(np.float16))
        assert client.push("pushed", files / "a.onnx") == "2"
        with pytest.raises(bytemill.Error, match="read-only"):
            client.push("a", files / "a.onnx")


@pytest.mark.parametrize(
    ("arguments", "repository", "own_name", "others"),
    [
        (["models"], "models", None, {}),
        (["x=a.onnx"], "a.onnx", "x", {}),
        (["b=c.onnx", "x=b=c.onnx"], "b=c.onnx", "b-c", {"x": "b=c.onnx"}),
        (
            ["a.onnx", "models", "x=more", "models/pushed"],
            "models",
            None,
            {"a": "a.onnx", "x": "more", "pushed": "models/pushed"},
        ),
    ],
)
def test_sources_are_named_by_their_files_or_as_asked(files, arguments, repository, own_name, others):
    settings = with_sources(Settings(repository=arguments[0]), arguments)
    assert (settings.repository, settings.model_name) == (files / repository, own_name)
    assert settings.sources == {name: files / path for name, path in others.items()}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["an/embedder"], "for the model on the Hugging Face Hub, give hf://an/embedder"),
        (["a.onnx", "x=an/embedder"], "give hf://an/embedder"),
        (["a.onnx", "absent"], "there is no file or folder absent"),
        (["a.onnx", "a=b=c.onnx"], "two sources would be called 'a'"),
        (["models", "more"], "only one source may be a folder of models"),
        (["x="], "must be NAME=SOURCE"),
        (["a b=a.onnx"], "model name 'a b' must match"),
        (["a.onnx", "models", "--model-name", "x"], "NAME=SOURCE"),
        (
            ["a.onnx", TINY / "bert-dense", "--default-prompt", "absent"],
            "bert-dense: the default prompt 'absent' is not",
        ),
    ],
)
def test_a_wrong_source_is_refused_in_one_line(files, arguments, message):
    code, _, err = run_command("serve", *arguments, "--port", 0)
    assert code == 1
    assert message in err.splitlines()[-1]
    assert not (files / "absent").exists()


def test_convert_and_push_keep_prompts_and_a_precision_in_the_file(text_server, files):
    assert run_command("convert", "a.onnx", "prompted.onnx", *PROMPTS).code == 0
    wanted = vector(tiny_model("mpnet-embedder"), "the text: a cat")
    np.testing.assert_array_equal(vector(bytemill.load("prompted.onnx"), "a cat"), wanted)
    assert "must be NAME=TEXT" in one_line_error("convert", "a.onnx", "out.onnx", "--prompt", "query: ")
    assert "give hf://an/embedder" in one_line_error("push", "an/embedder", "--url", text_server.url)

    command = "push", TINY / "bert-embedder", "--precision", "float16", *PROMPTS, "--url", text_server.url
    assert run_command(*command).code == 0
    with bytemill.Client(text_server.url) as client:
        found = client.infer("bert-embedder", {"text": ["a cat"]})["embedding"]
        client.delete("bert-embedder")
    np.testing.assert_array_equal(found, vector(tiny_model("bert-embedder", "float16"), "the text: a cat"))


def test_sources_on_the_command_line_replace_the_images_repository(files, monkeypatch):
    monkeypatch.setenv("BYTEMILL_REPOSITORY", "models")
    found = []
    monkeypatch.setattr("bytemill.cli.serve.run_server", lambda settings, _: sys.exit(found.append(settings)))
    run_command("serve")
    run_command("serve", "a.onnx", "x=more")
    assert [(one.repository.name, one.default_model) for one in found] == [("models", ()), ("a.onnx", ("a", "x"))]


def test_labels_go_to_the_first_classifier_that_can_choose_among_them(start_server, tmp_path):
    (tmp_path / "later.onnx").write_bytes(headed_file("deberta-nli"))
    sources = headed_folder("bert-nli", tmp_path), tmp_path / "later.onnx"
    server = start_server(*sources, "--precision", "float32", repository=TINY / "distilbert-classifier")

    def answer(**parameters):
        return server.http.post("/", json={"inputs": "a cat", "parameters": parameters})

    assert answer(candidate_labels=TOPICS).json() == headed_model("bert-nli").predict("a cat", candidate_labels=TOPICS)
    assert answer().json() == tiny_model("distilbert-classifier").predict("a cat")
