"""A SentencePiece model, as the vocabulary and the character map that transformers takes from it.

The file is a protobuf message. So few of its fields matter that they are read by number, without its schema.
"""

import base64
import struct
from collections import defaultdict
from typing import Any

from bytemill.conversion.sources.config import Config
from bytemill.conversion.sources.folder import Folder
from bytemill.conversion.sources.tokenizer_classes import Document, TokenizerClass
from bytemill.errors import UnsupportedModel

SENTENCE_PIECE_FILES = ("spm.model", "spiece.model", "sentencepiece.bpe.model")

# The fields of the model, of a piece, of the trainer's settings, and of the normalizer's.
_PIECES, _TRAINER, _NORMALIZER = 1, 2, 3
_TEXT, _SCORE, _ROLE = 1, 2, 3
_ALGORITHM = 3
_CHARACTER_MAP = 2
_UNIGRAM, _UNKNOWN, _CONTROL = 1, 2, 3  # an algorithm, and two roles


def read_sentence_piece(folder: Folder, name: str, kind: TokenizerClass, config: Config) -> Document:
    """XLM-RoBERTa's file is a Unigram model too, in spite of its name."""
    with folder.open(name) as file:
        model = _fields(file.read())
    trainer, normalizer = (_fields(b"".join(model[number])) for number in (_TRAINER, _NORMALIZER))
    if kind.model.get("type") != "Unigram" or trainer[_ALGORITHM] not in ([], [_UNIGRAM]):
        raise UnsupportedModel(
            f"{name} is read only as a Unigram model, for the tokenizer classes of ALBERT, CamemBERT, DeBERTa-v2, "
            "SigLIP, T5 and XLM-RoBERTa; save the tokenizer again with transformers, which writes tokenizer.json"
        )
    vocabulary, by_role = [], defaultdict(list)
    for piece in map(_fields, model[_PIECES]):
        text, (score,) = (
            piece[_TEXT][-1].decode(),
            struct.unpack("<f", max(piece[_SCORE], default=0).to_bytes(4, "little")),
        )
        vocabulary.append((text, score))
        by_role[max(piece[_ROLE], default=None)].append(text)
    vocabulary = kind.arranged(vocabulary, config)
    unknown = [text for text, _ in vocabulary].index(by_role[_UNKNOWN][0])
    document: Document = {"version": "1.0", "model": {"type": "Unigram", "unk_id": unknown, "vocab": vocabulary}}
    specials = {*by_role[_CONTROL], *(text for text, score in vocabulary if not score and "<extra_id_" in text)}
    document["added_tokens"] = [
        {"id": number, "content": text, "special": True}
        for number, (text, _) in enumerate(vocabulary)
        if text in specials
    ]
    if characters := b"".join(normalizer[_CHARACTER_MAP]):
        document["normalizer"] = {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(characters).decode()}
    return document


def _fields(message: bytes) -> dict[int, list[Any]]:
    """Each field's values. A float comes as its bits."""
    from google.protobuf import empty_pb2, unknown_fields  # type: ignore[import-untyped,unused-ignore]
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]

    fields = defaultdict(list)
    try:
        found: Any = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))
        for field in found:
            fields[field.field_number].append(field.data)
    except DecodeError:
        raise ValueError("it is not a SentencePiece model") from None
    return fields
