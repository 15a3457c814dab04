"""SmolLM2-135M as an embedder, against transformers in float32. It has the huge activations of trained decoders."""

from pathlib import Path

import numpy as np
import pytest

import bytemill
from tests.text.decoders import SINGLE
from tests.text.tiny import cosines

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
WANTED = np.load(Path(__file__).parent / "decoder_references.npz")[NAME]


@pytest.mark.parametrize(("precision", "mean", "lowest"), [(None, 0.999, 0.99), ("float32", 0.999999, 0.999999)])
def test_it_agrees_with_transformers_and_a_shared_prefix_changes_no_bit(precision, mean, lowest, tmp_path):
    report = bytemill.convert(f"hf://{NAME}", tmp_path / "model.onnx", precision=precision)
    model = bytemill.load(tmp_path / "model.onnx")
    (tmp_path / "model.onnx").unlink()
    agreement = cosines(model.run({"text": SINGLE})["embedding"], WANTED)
    print(f"\n{NAME}, {report.precision}: mean cosine {agreement.mean():.5f}, lowest {agreement.min():.5f}")
    assert agreement.mean() >= mean and agreement.min() >= lowest
    texts = [f"{SINGLE[0]} {SINGLE[1]} {text}" for text in SINGLE[2:5]]
    alone = np.concatenate([model.run({"text": text})["embedding"] for text in texts])
    assert model.run({"text": texts})["embedding"].tobytes() == alone.tobytes()
