"""Token ids against those of transformers, for every tokenizer class and way of saving it."""

import json
import lzma
from pathlib import Path

import numpy as np
import pytest

import bytemill
from bytemill.conversion.sources.folder import Folder
from bytemill.conversion.sources.tokenizer_files import read_tokenizer
from bytemill.inputs.description import TextSettings
from bytemill.inputs.text import TextFrontEnd
from tests.text.tiny import converted, copy_of, edit_json, outputs, tiny_model
from tests.text.tokenizer_folders import CHARACTER_PAIRS, CLASSES, PAIRS, REFERENCES, TEXTS, folders

BY_4, BY_5 = (json.loads(lzma.decompress(Path(str(REFERENCES).format(n)).read_bytes())) for n in (4, 5))


def read(path):
    return read_tokenizer(folder := Folder(path), "", folder.config("config.json"), False)


def tokens(path):
    tokenizer = read(path)
    front_end = TextFrontEnd(TextSettings(max_tokens=512), tokenizer.document.encode())
    texts, pairs = front_end.tokenize(TEXTS), front_end.tokenize(PAIRS)
    columns = [text.ids for text in texts], [pair.ids for pair in pairs], [pair.types for pair in pairs]
    texts, pairs, types = ([np.frombuffer(row, np.int32).tolist() for row in rows] for rows in columns)
    return {"texts": texts, "pairs": pairs, "types": types if tokenizer.sends_types else None}


@pytest.mark.parametrize("name", CLASSES)
def test_every_way_of_saving_gives_the_tokens_of_transformers(name, tmp_path):
    for way, path in folders(name, tmp_path):
        found, wanted = tokens(path), BY_5[name][way]
        if by_4 := BY_4[name].get(way):
            assert (found["types"] is None) == (by_4["types"] is None)
            wanted = wanted | {"types": wanted["types"] or found["types"]}
            if CLASSES[name][1] == CHARACTER_PAIRS:  # the empty text shows which ends are added
                ends = by_4["texts"][TEXTS.index("")]
                assert found["texts"] == [ends[:-1] + ids + ends[-1:] for ids in wanted["texts"]]
                continue
        assert dict(zip(TEXTS, found["texts"], strict=True)) == dict(zip(TEXTS, wanted["texts"], strict=True)), way
        assert found == wanted, way


def test_a_reranker_gets_token_types_as_from_the_release_that_saved_it(tmp_path):
    settings = (folder := copy_of("bert-reranker", tmp_path)) / "tokenizer_config.json"
    typed = outputs(tiny_model("bert-reranker"))
    edit_json(settings, tokenizer_class="TokenizersBackend")
    assert abs(outputs(converted(folder)) - typed).max() > 0.01
    edit_json(settings, tokenizer_class="PreTrainedTokenizerFast", backend=...)
    np.testing.assert_array_equal(outputs(converted(folder)), typed)


@pytest.mark.parametrize("file", ["tokenizer_config.json", "config.json"])
@pytest.mark.parametrize("name", ["BertJapaneseTokenizer", "RoFormerTokenizerFast", "PhobertTokenizer"])
def test_a_class_that_is_not_matched_is_refused(file, name, tmp_path):
    edit_json((folder := copy_of("bert-embedder", tmp_path)) / "tokenizer_config.json", tokenizer_class=...)
    edit_json(folder / file, tokenizer_class=name)
    with pytest.raises(bytemill.UnsupportedModel, match=f"^{file} sets 'tokenizer_class' to '{name}'"):
        read(folder)


def test_a_vocabulary_that_its_class_cannot_take_is_used_as_it_is(tmp_path):
    wanted = tokens(folder := copy_of("xlm-roberta-reranker", tmp_path))["texts"]
    edit_json(folder / "tokenizer_config.json", tokenizer_class="BertTokenizer")
    assert tokens(folder)["texts"] == wanted


def test_a_token_without_a_vector_stays_ordinary_text(tmp_path):
    wanted = tokens(folder := copy_of("bert-embedder", tmp_path))
    edit_json(folder / "tokenizer_config.json", extra_special_tokens=["[E1]"])
    assert tokens(folder) == wanted


def test_the_older_places_of_the_limit_and_the_side_are_read(tmp_path):
    edit_json(
        (folder := copy_of("bert-embedder", tmp_path)) / "tokenizer_config.json", model_max_length=..., max_len=20
    )
    edit_json(folder / "tokenizer.json", truncation={"direction": "Left", "max_length": 8})
    assert read(folder)[2:4] == (20, "left")


@pytest.mark.parametrize("name", ["BertTokenizer", "RobertaTokenizer", "XLMRobertaTokenizer", "LlamaTokenizer"])
def test_decoding_joins_the_pieces_of_words_again(name, tmp_path):
    _, path = next(iter(folders(name, tmp_path)))
    front_end, text = TextFrontEnd(TextSettings(max_tokens=512), read(path).document.encode()), "the oddest hillside"
    ids = [piece.id for piece in front_end.pieces(text, add_special_tokens=False)]
    assert len(ids) > len(text.split())
    assert front_end.decode(ids) == text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content[:-3], "damaged"),
        (lambda content: b"version https://git-lfs.github.com/spec/v1", "damaged"),
        (lambda content: b"", "damaged"),
        (lambda content: content + bytes([2 << 3 | 2, 2, 3 << 3, 2]), "only as a Unigram model.*save the tokenizer"),
    ],
)
def test_a_sentence_piece_file_that_is_damaged_or_of_byte_pairs_is_refused(change, message, tmp_path):
    file = dict(folders("T5Tokenizer", tmp_path))["as_a_sentence_piece_model"] / "spiece.model"
    file.write_bytes(change(file.read_bytes()))
    with pytest.raises(bytemill.UnsupportedModel, match=message):
        read(file.parent)
