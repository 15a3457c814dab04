"""The published ONNX exports of all-MiniLM-L6-v2, against ONNX Runtime and against the model's own weights."""

from collections import Counter

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import bytemill
from tests.graph.onnx_files import actions, onnxruntime, run_onnxruntime
from tests.published.test_text_models import REFERENCES
from tests.text.tiny import cosines, outputs

REPOSITORY = "Xenova/all-MiniLM-L6-v2"


def padded_batch():
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()
    texts = tokenizer.encode_batch(["A cat.", "The ferry leaves at nine, unless the fog is too thick.", "Why?"])
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    return {name: np.array([getattr(text, field) for text in texts], np.int64) for name, field in fields.items()}


def optimized(path, target):
    """What ONNX Runtime saves once it has fused the graph."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(target)
    onnxruntime.InferenceSession(path, options)
    return target


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize(("name", "least"), [("model", 0.999999), ("model_quantized", 0.98)])
def test_an_export_runs_fused_and_agrees(name, least, optimize, tmp_path):
    """In a quantized file a last digit can tip a rounding, and the next layers amplify that. Hence its loose bound."""
    path, feeds = hf_hub_download(REPOSITORY, f"onnx/{name}.onnx"), padded_batch()
    path = optimized(path, tmp_path / "optimized.onnx") if optimize else path
    model = bytemill.load(path)
    found, wanted = (
        y["last_hidden_state"].reshape(-1, 384) for y in (model.run(feeds), run_onnxruntime(onnx.load(path), feeds))
    )
    steps = Counter(actions(model, feeds))
    print(f"\n{name}, optimized {optimize}: {steps.total()} steps, lowest cosine {cosines(found, wanted).min():.7f}")
    assert cosines(found, wanted).min() > least
    assert (steps["attention + mask"], steps["layer norm"], steps["transpose"], steps["extent"]) == (6, 13, 0, 0)


def test_a_folder_with_only_an_export_gives_the_models_embeddings(tmp_path):
    bytemill.convert(f"hf://{REPOSITORY}", tmp_path / "model.onnx", max_tokens=256)
    model = bytemill.load(tmp_path / "model.onnx")
    assert not model.takes_one_text
    agreement = cosines(outputs(model), REFERENCES["all-MiniLM-L6-v2"])
    print(f"\nlowest cosine {agreement.min():.7f}")
    assert agreement.min() > 0.99999
