"""What a conversion measures, and the matrices that it keeps in int16."""

import numpy as np
import pytest

import bytemill
from bytemill.inputs.made_up.texts import varied_texts
from tests.command_line import one_line_error, run_command
from tests.text.texts import PLAIN
from tests.text.tiny import TINY, converted, copy_of, cosines, edit_weights, outputs, tiny_model


def test_the_report_is_true_of_the_file(tmp_path):
    report = bytemill.convert(TINY / "bert-embedder", tmp_path / "model.onnx")
    feeds = {"text": varied_texts(as_pairs=False)}
    models = bytemill.load(tmp_path / "model.onnx"), tiny_model("bert-embedder")
    found = cosines(*(model.run(feeds)["embedding"] for model in models))
    assert (report.precision, report.in_int16) == ("int8", ())
    assert report.file_bytes == (tmp_path / "model.onnx").stat().st_size
    assert report.agreement[1:] == pytest.approx((found.mean(), found.min(), len(found)), abs=1e-7)
    assert report.agreement.mean < 1 - 1e-6


def test_a_reranker_is_measured_on_the_users_pairs(tmp_path):
    (tmp_path / "pairs.txt").write_text("".join(f"a question\t{text}\n\n" for text in PLAIN))
    report = bytemill.convert(TINY / "bert-reranker", tmp_path / "model.onnx", samples=tmp_path)
    models = bytemill.load(tmp_path / "model.onnx"), tiny_model("bert-reranker")
    errors = abs(np.subtract(*(model.run({"query": "a question", "text": PLAIN})["score"] for model in models)))
    assert report.agreement.measure == "logit"
    assert report.agreement[1:] == pytest.approx((errors.mean(), errors.max(), len(PLAIN)), abs=1e-6)


def with_one_hard_matrix(name, prefix, parent):
    """One input of one matrix is huge and is given no weight, so in int8 it drowns the others."""

    def change(tensors):
        tensors[f"{prefix}encoder.layer.1.intermediate.dense.bias"][0] = 3000
        tensors[f"{prefix}encoder.layer.1.output.dense.weight"][:, 0] = 0
        return tensors

    edit_weights(folder := copy_of(name, parent), change)
    return folder


@pytest.mark.parametrize(("name", "prefix"), [("bert-embedder", ""), ("bert-reranker", "bert.")])
def test_the_matrix_that_int8_spoils_is_kept_in_int16(name, prefix, tmp_path):
    folder = with_one_hard_matrix(name, prefix, tmp_path)
    report = bytemill.convert(folder, tmp_path / "model.onnx")
    assert report.in_int16 == (f"{prefix}encoder.layer.1.output.dense",)
    found, wanted = outputs(bytemill.load(tmp_path / "model.onnx")), outputs(converted(folder))
    if name == "bert-embedder":
        assert report.int8_agreement.mean < 0.999 < cosines(found, wanted).mean()
    else:
        assert report.int8_agreement.mean > 0.05 > abs(found - wanted).mean()


def test_the_command_shows_progress_and_says_what_it_did(tmp_path):
    code, out, err = run_command("convert", with_one_hard_matrix("bert-embedder", "", tmp_path), tmp_path / "out.onnx")
    assert code == 0
    for words in ("embedder in int8", "int8 is the default", "1 of its 8 matrices in int16", "mean cosine 0.999"):
        assert words in out
    assert "converting to int8: 100%" in err


def test_the_command_fails_in_one_line(tmp_path):
    assert "cannot write" in one_line_error("convert", TINY / "bert-embedder", tmp_path / "absent/out.onnx")
    assert "no file config.json" in one_line_error("convert", tmp_path, tmp_path / "out.onnx")
    assert "holds no samples" in one_line_error(
        "convert", TINY / "bert-embedder", tmp_path / "out", "--samples", tmp_path
    )
