"""The tiny decoders, and the variations of their folders that have references of their own."""

import shutil
from pathlib import Path

from tests.text.texts import PASSAGES, QUERIES, TEXTS
from tests.text.tiny import edit_json

DECODERS = Path(__file__).parent / "tiny_decoders"
# The last of each are past every limit, or end as a classifier's padding does.
SINGLE = [*[text for text in TEXTS if text.strip()][::4], " ".join(PASSAGES[:20]), "it ends in padding</s></s>"]
PAIRS = [(QUERIES[0], text) for text in (*PASSAGES[:3], "", " spaces \n", " ".join(PASSAGES[:20]))]
PAIRS += [(" other words. ", "A text."), (QUERIES[1], PASSAGES[1])]


def scaled(**scaling):
    """As transformers 4 writes it."""
    return {"rope_parameters": ..., "rope_theta": 500.0, "rope_scaling": scaling}


YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32}
LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64}
GEMMA_4 = {"rope_local_base_freq": 50.0, "layer_types": ..., "sliding_window_pattern": 2}

# A folder's name, and after a slash that of a variation, with its changes to config.json.
CASES = {
    "qwen3-embedder": {},
    "qwen3-embedder/bidirectional": {"is_causal": False},
    "qwen3-embedder/window": {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1},
    "gemma-embedder": {},
    "gemma-embedder/release-4": scaled(rope_type="linear", factor=8.0) | GEMMA_4,
    "gemma-embedder/causal": {"use_bidirectional_attention": False},
    "mistral-bare": {},
    "mistral-bare/no-window": {"sliding_window": None},
    "mistral-bare/linear": scaled(type="linear", factor=3.0),
    "mistral-bare/dynamic": scaled(type="dynamic", factor=2.0),
    "mistral-bare/yarn": scaled(**YARN),
    "mistral-bare/yarn-tuned": {
        "rope_parameters": YARN
        | {"rope_theta": 90.0, "beta_fast": 3, "beta_slow": 0.5, "truncate": False, "mscale": 2, "mscale_all_dim": 0.5}
    },
    "llama-classifier": {},
    "llama-classifier/llama3": scaled(rope_type="llama3", **LLAMA3),
    "qwen2-reranker": {},
    "qwen3-bare": {},
    "qwen3-scorer": {},
    "qwen3-scorer/no-template": {},
}


def folder_of(case, parent):
    name, _, variation = case.partition("/")
    folder = shutil.copytree(DECODERS / name, parent / case.replace("/", "-"))
    edit_json(folder / "config.json", **CASES[case])
    if variation == "no-template":
        for file in ("chat_template.jinja", "modules.json", "sentence_bert_config.json"):
            (folder / file).unlink()
    return folder
