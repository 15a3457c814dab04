"""Published text models against sentence-transformers and transformers in float32. They are about 4 GB."""

from pathlib import Path

import numpy as np
import pytest

import bytemill
from tests.published.text_models import PUBLISHED
from tests.text.texts import PLAIN
from tests.text.tiny import cosines, outputs

REFERENCES = np.load(Path(__file__).parent / "text_references.npz")


@pytest.mark.parametrize("precision", ["int8", "float32"])
@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_model_agrees_with_its_reference(name, precision, tmp_path):
    report = bytemill.convert(f"hf://{name}", tmp_path / "model.onnx", precision=precision)
    model = bytemill.load(tmp_path / "model.onnx", truncate=True)
    (tmp_path / "model.onnx").unlink()
    found, wanted, kind = outputs(model), REFERENCES[name.split("/")[1]], PUBLISHED[name]
    assert found.shape == wanted.shape
    title = f"\n{name}, {precision}, {len(report.in_int16)} of {report.matrix_count} matrices in int16:"
    if kind in ("reranker", "classifier"):
        errors = abs(found - wanted)
        print(title, f"logits differ by {errors.mean():.4f} on average and {errors.max():.4f} at most")
        assert errors.mean() < (0.05 if precision == "int8" else 1e-4)
    else:
        agreement = cosines(found, wanted)
        print(title, f"mean cosine {agreement.mean():.5f}, lowest {agreement.min():.5f}")
        least = {"embedder": (0.999, 0.99), "encoder": (0.998, 0.9)}[kind] if precision == "int8" else (0.99999,) * 2
        assert agreement.mean() >= least[0]
        assert agreement.min() >= least[1]
        np.testing.assert_allclose(*(np.linalg.norm(rows.astype(np.float32), axis=1) for rows in (found, wanted)), 0.02)
    for row in range(0, len(found), 8):
        assert outputs(model, slice(row, row + 1)).tobytes() == found[row].tobytes()


def test_the_default_precision_of_a_classifier_flips_no_clear_decision(tmp_path):
    """Each text joins the halves of two others, which makes many of the decisions close."""
    (name,) = (name for name, kind in PUBLISHED.items() if kind == "classifier")
    halves = [" ".join(text.split()[:6]) for text in PLAIN]
    feeds = {"text": [f"{first}, but {second}" for first in halves for second in halves]}
    reports, logits = {}, {}
    for precision in (None, "float32"):
        reports[precision] = bytemill.convert(f"hf://{name}", tmp_path / "model.onnx", precision=precision)
        logits[precision] = bytemill.load(tmp_path / "model.onnx").run(feeds)["logits"]
    margins, exact = (np.diff(each) for each in logits.values())
    print(f"\n{name}: margins move by {abs(margins - exact).max():.4f} at most")
    assert reports[None].precision == "int16"
    assert not ((margins * exact <= 0) & (abs(exact) > 0.02)).any()
    assert np.sqrt(np.mean((margins - exact) ** 2)) < 0.005
