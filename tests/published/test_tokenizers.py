"""Published vocabularies, by the ways of reading them that do not go through their tokenizer.json alone."""

import json
import random
import shutil
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

from bytemill.conversion.sources.folder import Folder
from bytemill.conversion.sources.tokenizer_files import read_tokenizer
from bytemill.inputs.tokenizer import Tokenizer
from tests.text import test_known_words, test_unigram, test_word_pieces
from tests.text.tokenizer_folders import TEXTS

PROSE = [line for page in sorted(Path(__file__).parents[2].glob("docs/*.md")) for line in page.read_text().split("\n")]


def document_of(name):
    return json.loads(Path(hf_hub_download(name, "tokenizer.json")).read_text())


@pytest.mark.parametrize(
    ("name", "file"),
    [("google-t5/t5-small", "spiece.model"), ("FacebookAI/xlm-roberta-base", "sentencepiece.bpe.model")],
)
def test_a_sentence_piece_model_gives_the_tokens_of_its_tokenizer_json(name, file, tmp_path):
    found = []
    for vocabulary in (file, "tokenizer.json"):
        for needed in ("config.json", vocabulary):
            shutil.copyfile(hf_hub_download(name, needed), tmp_path / needed)
        document = read_tokenizer(folder := Folder(tmp_path), "", folder.config("config.json"), False).document
        found.append(Tokenizer(document.encode()).ids([text for text in TEXTS if "<mask>" not in text] + PROSE))
    assert found[0] == found[1]


def test_the_quick_tokenizers_of_static_embeddings_agree_with_the_library():
    characters = [f"a{chr(point)}b {chr(point)}" for point in range(1, 0x3400)]
    bert = document_of("google-bert/bert-base-uncased")
    assert test_word_pieces.compare(bert, PROSE + characters, 512, True) > len(PROSE)
    assert test_known_words.compare(document_of("google-t5/t5-small"), PROSE + characters[:1000]) > len(PROSE) // 2


@pytest.mark.parametrize("name", ["google-t5/t5-small", "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"])
def test_a_native_unigram_vocabulary_agrees_with_the_library(name):
    """The vocabulary's own pieces make text in each of its languages."""
    document, draw = document_of(name), random.Random(0)
    pieces = [piece.replace("▁", " ") for piece, _ in document["model"]["vocab"]]
    mixed = ["".join(draw.choices(pieces, k=20)) for _ in range(1000)]
    assert test_unigram.compare(document, test_unigram.texts() + PROSE[:300] + mixed)
