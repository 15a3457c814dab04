"""Pooling that leaves the prompt out, against sentence-transformers."""

import numpy as np
import onnx
import pytest

import bytemill
from tests.text.static import BASES, MODES, PROMPTS, STATIC, UNPROMPTED_TEXTS, without_prompt
from tests.text.tiny import converted, converted_bytes, tiny_file

REFERENCES = np.load(STATIC / "references.npz")


def embed(model, texts, prompt_name):
    return np.array(model.predict(texts, "feature-extraction", prompt_name=prompt_name), np.float32)


@pytest.mark.parametrize(("base", "modes"), [*((base, MODES) for base in BASES), *((BASES[0], [one]) for one in MODES)])
def test_each_pooling_gives_the_vectors_of_sentence_transformers(base, modes, tmp_path):
    model = converted(without_prompt(base, tmp_path, modes))
    columns = np.arange(32 * len(MODES)).reshape(-1, 32)[[MODES.index(mode) for mode in modes]].ravel()
    for name, wanted in zip((None, *PROMPTS), REFERENCES[base], strict=True):
        np.testing.assert_allclose(embed(model, UNPROMPTED_TEXTS, name), wanted[:, columns], atol=1e-4, err_msg=name)


def test_a_file_whose_graph_pools_every_token_is_given_no_prompt(tmp_path):
    """Release 0.2.0 wrote such files."""
    model = onnx.load_model_from_string(tiny_file("mpnet-embedder"))
    for entry in model.metadata_props:
        entry.value = entry.value.replace('"max_tokens":', '"include_prompt":false,"max_tokens":')
    onnx.save(model, path := tmp_path / "earlier.onnx")
    assert embed(bytemill.load(path), ["a cat"], None).any()
    with pytest.raises(bytemill.UnsupportedModel, match="include_prompt"):
        converted_bytes(path, prompts=PROMPTS)


def test_texts_with_different_prompts_share_a_run_and_keep_their_bits(tmp_path):
    model = converted(without_prompt(BASES[0], tmp_path), "int8")
    tokens = [text for name in (None, *PROMPTS) for text in model.front_end.tokenize(["a cat"], prompt_name=name)]
    alone = np.concatenate([embed(model, ["a cat"], name) for name in (None, *PROMPTS)])
    assert model.run_tokens(tokens)["pooled"].tobytes() == alone.tobytes()
