"""Writes the tokens that transformers gives for tokenizer_folders.py.

    python -m tests.text.make_token_references

Run it once with transformers 5 and once with 4, which is asked only about folders in its own form. Neither needs
PyTorch, and the tests need only what it writes.
"""

import json
import lzma
import tempfile
from pathlib import Path

import transformers

from tests.text.tokenizer_folders import CLASSES, PAIRS, REFERENCES, TEXTS, folders


def tokens(folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    pairs = tokenizer(*map(list, zip(*PAIRS, strict=True)))
    return {"texts": tokenizer(TEXTS)["input_ids"], "pairs": pairs["input_ids"], "types": pairs.get("token_type_ids")}


if __name__ == "__main__":
    release = transformers.__version__.partition(".")[0]
    with tempfile.TemporaryDirectory() as scratch:
        found = {
            name: {way: tokens(path) for way, path in folders(name, Path(scratch)) if release != "4" or "as_4" in way}
            for name in CLASSES
        }
    Path(str(REFERENCES).format(release)).write_bytes(lzma.compress(json.dumps(found).encode()))
