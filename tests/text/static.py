"""What the tests of static embeddings, and of pooling without the prompt, share with the script of their references."""

import json
from pathlib import Path

from tests.text.texts import PLAIN, TEXTS
from tests.text.tiny import copy_of, edit_json

STATIC = Path(__file__).parent / "tiny_static"
STATIC_TEXTS = [*TEXTS, "🐈 " * 20 + "the old hill is here", "🐈", " " * 60 + "a cat", "a [MASK] cat [UNK]", "a\0cat"]

MODES = ["cls", "max", "mean", "mean_sqrt_len_tokens", "lasttoken"]
BASES = ["bert-embedder", "roberta-masked"]
PROMPTS = {"query": "a question: ", "joined": "the old hi", "special": "the text [SEP]"}
UNPROMPTED_TEXTS = ["ll is here", "", PLAIN[1], " ".join(PLAIN)]


def without_prompt(base, parent, modes=MODES):
    """A tiny encoder with these poolings side by side, which leave the prompt out."""
    (pooling := (folder := copy_of(base, parent)) / "1_Pooling").mkdir(exist_ok=True)
    edit_json(pooling / "config.json", embedding_dimension=32, pooling_mode=modes, include_prompt=False)
    edit_json(folder / "config_sentence_transformers.json", prompts=PROMPTS)
    edit_json(folder / "sentence_bert_config.json", max_seq_length=48)
    modules = [
        {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for index, (kind, path) in enumerate([("Transformer", ""), ("Pooling", "1_Pooling")])
    ]
    (folder / "modules.json").write_text(json.dumps(modules))
    return folder
