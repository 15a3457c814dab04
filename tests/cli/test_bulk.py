"""`bytemill infer` on tables and folders, with a model's source and through a server."""

import csv
import io
import json
import signal
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

import bytemill
from bytemill.cli import bulk
from bytemill.cli.rows import Layout, texts_in
from bytemill.cli.writers import ArrayWriter
from bytemill.client.errors import ConnectionFailed
from tests.command_line import one_line_error, run_command
from tests.photos.files import TINY, noise, saved
from tests.text.headed import headed_file
from tests.text.served import model_files
from tests.text.texts import PLAIN

TEXTS = ["a café, please", 'two\n"lines"', "", *PLAIN[:8]]
LONG = "long " * 500


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    headed = {name: headed_file(name) for name in ("bert-tagger", "bert-nli", "bert-splade")}
    for name, content in (model_files() | headed).items():
        (folder / f"{name}.onnx").write_bytes(content)
    bytemill.convert(TINY / "resnet", folder / "resnet.onnx")
    return folder


@pytest.fixture(scope="module")
def server(start_module_server, models):
    return start_module_server("--max-texts", 3, repository=models)


@pytest.fixture(autouse=True)
def workplace(server, tmp_path, monkeypatch):
    monkeypatch.setenv("BYTEMILL_URL", server.url)
    monkeypatch.setenv("BYTEMILL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(bulk, "TEXTS", (4, 2**17))
    monkeypatch.chdir(tmp_path)
    save_table("in.csv", TEXTS)


@pytest.fixture(params=["source", "served"])
def named(request, models):
    return lambda name: models / f"{name}.onnx" if request.param == "source" else name


def save_table(name, texts):
    with Path(name).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("label", "text"), *enumerate(texts)])


def read_table(name):
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def infer(*arguments):
    code, out, err = run_command("infer", *arguments)
    assert (code, err) == (0, "")
    return out


def records(*arguments):
    return [json.loads(line) for line in infer(*arguments).splitlines()]


@pytest.mark.parametrize("name", ["embedder", "bert-tagger", "bert-splade"])
def test_outputs_are_those_of_run(named, models, name):
    wanted = bytemill.load(models / f"{name}.onnx").run({"text": TEXTS})
    infer(named(name), "in.csv", "-o", "out.npz")
    np.testing.assert_equal(dict(np.load("out.npz")), wanted)
    offsets, rows = wanted.pop("offsets", None), records(named(name), "in.csv")
    assert [(row["label"], row["text"]) for row in rows] == [(str(at), text) for at, text in enumerate(TEXTS)]
    for key, values in wanted.items():
        for row, own in zip(rows, values if offsets is None else np.split(values, offsets[1:-1]), strict=True):
            assert np.array_equal(np.array(row[key], own.dtype).reshape(own.shape), own)


@pytest.mark.parametrize(
    ("name", "task", "parameters"),
    [
        ("classifier", "text-classification", {"top_k": 2}),
        ("bert-tagger", "token-classification", {}),
        ("bert-nli", "zero-shot-classification", {"candidate_labels": "art,sea", "truncate": True}),
        ("bert-splade", "sparse-embedding", {}),
    ],
)
def test_answers_are_those_of_predict(named, models, name, task, parameters):
    rows = records(
        named(name), "in.csv", "--task", task, *(f"-p{key}={json.dumps(one)}" for key, one in parameters.items())
    )
    assert [row["answer"] for row in rows] == bytemill.load(models / f"{name}.onnx").predict(TEXTS, task, **parameters)


def test_rows_are_held_against_each_other_across_batches(named, models):
    reranker, embedder = (bytemill.load(models / f"{name}.onnx") for name in ("reranker", "embedder"))
    wanted = reranker.predict({"query": "a cat", "texts": TEXTS}, top_k=5)
    command = named("reranker"), "query=a cat", "in.csv", "--top", 5
    assert [row["answer"] for row in records(*command, "--task", "text-ranking")] == wanted
    assert [row["text"] for row in records(*command)] == [TEXTS[entry["index"]] for entry in wanted]
    assert "softmax" in run_command("infer", *command, "--task", "text-ranking", "-pfunction_to_apply=softmax").err
    found = records(named("embedder"), "in.csv", "--task", "sentence-similarity")
    assert [row["answer"] for row in found] == embedder.predict({"source_sentence": TEXTS[0], "sentences": TEXTS[1:]})


def test_a_query_for_each_row_and_fields_that_are_kept(named, models):
    pairs = [{"id": 2**70 + at, "q": text, "body": "a cat", "score": None} for at, text in enumerate(TEXTS)]
    Path("in.jsonl").write_text("\n".join(map(json.dumps, pairs)))
    wanted = bytemill.load(models / "reranker.onnx").run({"query": TEXTS, "text": ["a cat"] * len(TEXTS)})["score"]
    command = named("reranker"), "in.jsonl", "--column", "body", "--column", "query=q"
    found = records(*command)
    assert np.array_equal(np.float32([row.pop("score_2") for row in found]), wanted) and found == pairs
    infer(*command, "-o", "out.csv")
    assert [int(row["id"]) for row in read_table("out.csv")] == [pair["id"] for pair in pairs]


def test_labels_for_a_spreadsheet_and_in_an_array_that_widens(named, models):
    best = [row[0] for row in bytemill.load(models / "classifier.onnx").predict(TEXTS)]
    infer(named("classifier"), "in.csv", "--task", "text-classification", "-o", "out.csv")
    found = [(row["text"], {"label": row["label_2"], "score": float(row["score"])}) for row in read_table("out.csv")]
    assert found == list(zip(TEXTS, best, strict=True))
    infer(named("classifier"), "in.csv", "--top", 1, "-o", "top.npy")
    assert [top.decode().split(":")[2] for (top,) in np.load("top.npy")] == [one["label"] for one in best]


def test_an_embedders_options(named, models):
    infer(named("embedder"), "in.csv", "-pdimensions=3", "-o", "out.npy")
    assert np.array_equal(np.load("out.npy"), bytemill.load(models / "embedder.onnx").predict(TEXTS, dimensions=3))


def test_a_bad_row_is_named_and_the_rest_is_kept(named, models):
    save_table("in.csv", [*TEXTS[:6], LONG, *TEXTS[6:]])
    wanted = bytemill.load(models / "embedder.onnx").run({"text": TEXTS})["embedding"]
    command = "infer", named("embedder"), "in.csv", "-o"
    for earlier in ("first.npz", "first.partial.npz"):
        Path(earlier).write_text("earlier")
    code, _, err = run_command(*command, "first.npz")
    assert Path("first.npz").read_text() == Path("first.partial.npz").read_text() == "earlier"
    assert code == 1 and "in.csv, line 9: the text is longer" in err and "--start 6 " in err
    assert "is in first.partial1.npz" in err
    assert np.array_equal(np.load("first.partial1.npz")["embedding"], wanted[:6])
    assert "would lose" in one_line_error(*command, "first.npz", "--start", 6)
    code, _, err = run_command(*command, "rest.npy", "--start", 6, "--skip-bad")
    assert code == 0 and "in.csv, line 9" in err and np.array_equal(np.load("rest.npy"), wanted[6:])
    assert Path("rest.rows.txt").read_text().splitlines() == [f"in.csv, line {line}" for line in range(10, 15)]
    wrong = "--task", "feature-extraction", "-pcolour=red", "--skip-bad"
    assert "no parameter 'colour'" in one_line_error(*command, "-", *wrong)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_lets_the_batch_that_is_being_written_end(models, monkeypatch, number):
    write, former = ArrayWriter.write, signal.signal(number, signal.default_int_handler)
    monkeypatch.setattr(ArrayWriter, "write", lambda *given: (signal.raise_signal(number), write(*given)))
    code, _, err = run_command("infer", models / "embedder.onnx", "in.csv", "-o", "out.npz")
    assert signal.signal(number, former) == signal.default_int_handler
    assert code == 128 + number and "--start 4 " in err and not Path("out.npz").exists()
    wanted = bytemill.load(models / "embedder.onnx").run({"text": TEXTS[:4]})
    np.testing.assert_equal(dict(np.load("out.partial.npz")), wanted)


def test_no_input_is_overwritten(models):
    np.save("in.npy", TEXTS)
    Path("in.rows.txt").write_text("a cat")
    Path("cat.png").write_bytes(saved(noise(30, 40)))
    for command in (
        "embedder text=in.npy -o ./in.npy",
        "embedder in.rows.txt --skip-bad -o in.npz",
        "resnet . --draw cat.png",
    ):
        assert "it is an input too" in one_line_error("infer", *command.split())


def test_a_folder_of_photos(named, models):
    photos = {name: saved(noise(30, 40, seed=at)) for at, name in enumerate(["a.PNG", "b/c.png", "d.jpg"])}
    Path("photos/b").mkdir(parents=True)
    for name, content in (photos | {"._a.png": b"x", "notes.txt": b"x", "c.jpg": b"x"}).items():
        Path("photos", name).write_bytes(content)
    model, files = bytemill.load(models / "resnet.onnx"), [f"photos/{name}" for name in photos]
    code, out, err = run_command("infer", named("resnet"), "photos", "--task", "image-classification")
    assert code == 1 and "photos/c.jpg: the image is not an image" in err
    wanted = zip(files[:2], model.predict([*photos.values()]), strict=False)
    assert [*map(json.loads, out.splitlines())] == [{"file": file, "answer": answer} for file, answer in wanted]
    assert run_command("infer", named("resnet"), "photos", "--skip-bad", "-o", "out.npy").code == 0
    assert np.array_equal(np.load("out.npy"), model.run({"image": [*photos.values()]})["logits"])
    assert Path("out.rows.txt").read_text().splitlines() == files


def test_a_bare_name_is_a_folders_only_where_no_server_is_expected(monkeypatch):
    for name in ("embedder", "folder"):
        Path(name).symlink_to(Path(__file__).parents[1] / "text/tiny_models/distilbert-classifier")
    assert infer("embedder", "a cat").startswith("embedding: ")
    assert infer("./embedder", "a cat", "--precision", "float32").startswith("logits: ")
    assert "HTTP 404" in one_line_error("infer", "folder", "a cat")
    assert "give hf://owner/name" in one_line_error("infer", "owner/name", "a cat")
    monkeypatch.setattr("bytemill.cli.infer.Served", Mock(side_effect=ConnectionFailed("cannot connect")))
    assert "cannot connect" in one_line_error("infer", "folder", "a cat")
    monkeypatch.delenv("BYTEMILL_URL")
    _, out, err = run_command("infer", "folder", "a cat")
    assert out.startswith("logits: ") and "./folder is run here" in err


def test_progress_is_shown_on_a_terminal(models, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("tests.command_line.io", type("io", (), {"StringIO": Terminal}))
    monkeypatch.setattr("bytemill.cli.batches._SECONDS_BETWEEN_UPDATES", 0)
    _, out, err = run_command("infer", models / "embedder.onnx", "in.csv", "-o", "out.jsonl")
    assert "11 rows, " in err and out == "11 rows written to out.jsonl\n"


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        ('Reviews, 2026;\r\n\r\nid; Text ;\r\n1;a, café;\r\n;;\r\n2;"b;\r\nc";\r\n', "utf-8-sig"),
        ('id\ttext\r1\ta, café\r2\t"b;\r\nc"', "utf-16"),
        ('id, text\n1, "a, café"\n2, "b;\r\nc"', "utf-8"),
        ('text\na, café\n\n"b;\r\nc"\n', "cp1252"),
    ],
)
def test_tables_as_spreadsheets_save_them(content, encoding):
    Path("in.csv").write_bytes(content.encode(encoding))
    rows = texts_in(Path("in.csv"), Layout(encoding=encoding.removesuffix("-sig"))).read()
    assert [(row.value, row.problem) for row in rows] == [("a, café", None), ("b;\r\nc", None)]


@pytest.mark.parametrize(
    ("content", "flags", "cause"),
    [
        (b"id;body\n1;a", "", "no column 'text'; --column may name one of ['id', 'body']"),
        (b"text,text\na,b", "", "2 columns called 'text'"),
        (b"id,text\n1,a,b", "", "line 2: it has 3 cells"),
        (b'id,text\n1,"a\n2,b', "--skip-bad", "line 2: unexpected end of data"),
        (b"id,text\n1,caf\xe9", "", "line 2: it is not UTF-8"),
        ("id,text\n1,a".encode("utf-16"), "", "give its --encoding"),
        (b"text\na", "--encoding klingon", "--encoding is 'klingon'"),
        (b"text\na", "-o in.csv", "it is an input too"),
        (b"text\na", "--start 1", "no row left"),
        (b"text\na", "--precision int8", "--precision is for a model's source"),
    ],
)
def test_refusals(content, flags, cause):
    Path("in.csv").write_bytes(content)
    assert cause in one_line_error("infer", "embedder", "in.csv", *flags.split())
