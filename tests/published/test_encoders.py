"""T5's encoder and BART as they were published, against sentence-transformers and transformers in float32."""

from pathlib import Path

import numpy as np
import pytest

import bytemill
from bytemill.inputs.text import Items
from tests.text.texts import PASSAGES, QUERIES
from tests.text.tiny import cosines, outputs

REFERENCES = np.load(Path(__file__).parent / "encoder_references.npz")


@pytest.mark.parametrize(
    ("name", "precision", "least"),
    [
        ("google-t5/t5-small", "float32", 0.99999),
        ("google-t5/t5-small", None, 0.998),
        ("google/flan-t5-small", None, 0.998),
    ],
)
def test_t5_embeds_as_its_encoder_does(name, precision, least):
    agreement = cosines(outputs(bytemill.load(f"hf://{name}", precision=precision)), REFERENCES[name.split("/")[1]])
    print(f"\n{name}, {precision or 'by default'}: mean cosine {agreement.mean():.5f}, lowest {agreement.min():.5f}")
    assert agreement.mean() >= least
    assert agreement.min() >= 0.98


def test_bart_classifies_pairs_as_transformers_does(tmp_path):
    (tmp_path / "samples.txt").write_text("a cat\n")  # the built-in samples would take most of the time
    bytemill.convert("hf://facebook/bart-large-mnli", tmp_path / "model.onnx", samples=tmp_path / "samples.txt")
    model, wanted = bytemill.load(tmp_path / "model.onnx"), REFERENCES["bart-large-mnli"]
    (tmp_path / "model.onnx").unlink()
    pairs = Items(zip(QUERIES[: len(wanted)], PASSAGES, strict=False))
    found = model.run({"text": pairs})["logits"]
    print(f"\nbart-large-mnli: logits differ by {abs(found - wanted).max():.4f} at most")
    np.testing.assert_allclose(found, wanted, atol=0.02)
    assert model.run({"text": Items(pairs[3:4])})["logits"].tobytes() == found[3].tobytes()
