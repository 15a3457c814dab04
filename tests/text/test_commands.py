"""`bytemill infer` and `bytemill load` with texts."""

import io
import json
from pathlib import Path

import numpy as np
import pytest

from tests.command_line import one_line_error, run_command
from tests.http.calls import metric
from tests.text.served import expected, local
from tests.text.texts import PLAIN


@pytest.fixture(autouse=True)
def workplace(text_server, tmp_path, monkeypatch):
    monkeypatch.setenv("BYTEMILL_URL", text_server.url)
    monkeypatch.chdir(tmp_path)


def inferred(*arguments):
    code, _, err = run_command("infer", *arguments, "-o", "out.npy")
    assert code == 0, err
    return np.load("out.npy")


def test_an_argument_is_a_text_unless_it_names_a_file():
    texts = [
        "a café",
        "docs",
        "node.js",
        "https://example.com/a.pdf",
        "e=mc2",
        "see notes.txt",
        "~5 km",
        "",
        "long " * 2000,
    ]
    assert np.array_equal(inferred("embedder", *texts), expected("embedder", texts))


def test_a_file_as_notepad_saves_it_with_more_lines_than_a_request_holds():
    lines = ["a café", "", "two\u2028in one"]
    Path("My notes.TXT").write_bytes("\r\n".join(lines * 700).encode("utf-8-sig") + b"\r\n \r\n\r\n")
    wanted = np.tile(expected("reranker", lines, "a cat"), 700)
    assert np.array_equal(inferred("reranker", "My notes.TXT", "query=a cat"), wanted)


def test_json_lines():
    Path("docs.jsonl").write_text('\ufeff{"id": 1, "text": "two\\nlines"}\r\n"a café"\n\n')
    assert np.array_equal(inferred("embedder", "docs.jsonl"), expected("embedder", ["two\nlines", "a café"]))


def test_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"a cat\na dog\n")))
    assert np.array_equal(inferred("embedder", "-"), expected("embedder", ["a cat", "a dog"]))


def test_top_gives_labels_or_the_best_texts():
    assert ":0:négatif" in run_command("infer", "classifier", "a cat", "--top", 3).out
    (best,) = inferred("reranker", "query=a cat", *PLAIN, "--top", 1)
    assert int(best.split(b":")[1]) == np.argmax(expected("reranker", PLAIN, "a cat"))


@pytest.mark.parametrize(
    ("name", "task", "arguments", "inputs"),
    [
        ("classifier", "text-classification", PLAIN * 15, PLAIN * 15),
        ("reranker", "text-ranking", ["query=a cat", *PLAIN], {"query": "a cat", "texts": PLAIN}),
        ("embedder", "sentence-similarity", PLAIN, {"source_sentence": PLAIN[0], "sentences": PLAIN[1:]}),
    ],
)
def test_a_task_gives_what_predict_does(name, task, arguments, inputs):
    code, out, err = run_command("infer", name, *arguments, "--task", task)
    assert code == 0, err
    assert list(map(json.loads, out.splitlines())) == local(name).predict(inputs)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("embedder absent.txt", "absent.txt: No such file"),
        ("embedder absent.csv", "absent.csv: No such file"),
        ("embedder untitled.jsonl", "line 1: it has no text as 'text'; --column may name one of ['body']"),
        ("embedder notes", "notes is a file, and texts are read only from .txt, .jsonl"),
        ("embedder ..", ".. is a folder"),
        ("embedder empty.txt", "is empty"),
        ("embedder latin.txt", "line 1: it is not UTF-8"),
        ("embedder cat.jpg", "is an image, and the model takes text"),
        ("luma cat.jpg", "is an image, and the model takes tensors"),
        ("reranker cat", "'query' is missing"),
    ],
)
def test_refusals(arguments, cause):
    Path("empty.txt").touch()
    Path("notes").write_text("a cat")
    Path("untitled.jsonl").write_text('{"body": "b"}')
    Path("latin.txt").write_bytes(b"caf\xe9")
    assert cause in one_line_error("infer", *arguments.split())


def test_load_makes_up_texts(text_server):
    before = metric(text_server, "tokens_total", model="reranker")
    code, out, err = run_command(
        *("load", "reranker", "--batch", 3, "--words", 5, "--input", "query=a cat", "--json", "-"),
        *("--concurrency", 2, "--duration", "200ms", "--warmup", 0, "--processes", 1, "--max-error-rate", 0),
    )
    assert code == 0, err
    report = json.loads(out)
    assert report["inputs"] == {"query": "BYTES [1]", "text": "BYTES [3]"}
    assert metric(text_server, "tokens_total", model="reranker") - before > 3 * 5 * report["steps"][0]["requests"]
