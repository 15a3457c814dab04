"""One tokenizer.json, from whichever files a folder has, with the settings that transformers would apply to it."""

import json
import re
from typing import Any

from bytemill.conversion.sources.config import Config
from bytemill.conversion.sources.folder import Folder, within
from bytemill.errors import UnsupportedModel

_FORMS = (["tokenizer.json"], ["vocab.txt"], ["vocab.json", "merges.txt"])
_SETTINGS = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")

_BERT_SPECIALS = {"pad": "[PAD]", "unk": "[UNK]", "cls": "[CLS]", "sep": "[SEP]", "mask": "[MASK]"}
_ROBERTA_SPECIALS = {"pad": "<pad>", "unk": "<unk>", "cls": "<s>", "sep": "</s>", "mask": "<mask>"}
# The tokenizers that can be built from a bare vocabulary, by the lower-case name of their class.
_SPECIALS = {
    "bert": _BERT_SPECIALS,
    "distilbert": _BERT_SPECIALS,
    "electra": _BERT_SPECIALS,
    "mpnet": _ROBERTA_SPECIALS | {"unk": "[UNK]"},
    "roberta": _ROBERTA_SPECIALS,
}
_BERT_NORMALIZER_KEYS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}

Document = dict[str, Any]


def tokenizer_files(folder: Folder, subfolder: str) -> list[str]:
    settings = [name for name in _SETTINGS if folder.has(within(subfolder, name))]
    return [within(subfolder, name) for name in (*settings, *_form(folder, subfolder))]


def tokenizer_config(folder: Folder, subfolder: str) -> Config:
    config = folder.config(within(subfolder, _SETTINGS[0]), optional=True)
    config.require({"auto_map": None, "split_special_tokens": None})
    return config


def read_tokenizer(folder: Folder, subfolder: str, model_type: str, lowercase: bool) -> str:
    """With `lowercase`, text is lowercased first, whatever the tokenizer does.

    The document is edited as JSON, so that its bytes do not depend on the version of the `tokenizers` library.
    """
    config = tokenizer_config(folder, subfolder)
    family = re.sub("tokenizer(fast)?$", "", config.get("tokenizer_class", model_type).lower())
    names = [within(subfolder, name) for name in _form(folder, subfolder)]
    try:
        if names[0].endswith("tokenizer.json"):
            document = folder.config(names[0]).values
        else:
            document = _from_vocabulary(folder, subfolder, names, config, family)
        if family in _SPECIALS:
            _apply_settings(document, config)
        if lowercase:
            steps = filter(None, [{"type": "Lowercase"}, document.get("normalizer")])
            document["normalizer"] = {"type": "Sequence", "normalizers": list(steps)}
        document |= {"truncation": None, "padding": None, "decoder": None}
        return json.dumps(document, ensure_ascii=False, separators=(",", ":")).encode().decode()
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise UnsupportedModel(f"the model's tokenizer files are damaged: {error!r:.200}") from None


def _form(folder: Folder, subfolder: str) -> list[str]:
    for names in _FORMS:
        if all(folder.has(within(subfolder, name)) for name in names):
            return names
    raise UnsupportedModel(
        "the model has no tokenizer.json, nor vocab.txt, nor vocab.json and merges.txt; "
        "save its tokenizer again with transformers, which writes tokenizer.json"
    )


def _apply_settings(document: Document, config: Config) -> None:
    """For these classes, transformers lets tokenizer_config.json overrule tokenizer.json."""
    normalizer, splitter = document.get("normalizer") or {}, document.get("pre_tokenizer") or {}
    if normalizer.get("type") == "BertNormalizer":
        normalizer |= {own: config.get(key, False) for key, own in _BERT_NORMALIZER_KEYS.items() if key in config}
    if splitter.get("type") == "ByteLevel" and "add_prefix_space" in config:
        splitter["add_prefix_space"] = config.get("add_prefix_space", False)


def _from_vocabulary(folder: Folder, subfolder: str, names: list[str], config: Config, family: str) -> Document:
    if family not in _SPECIALS or (family == "roberta") != (len(names) == 2):
        raise UnsupportedModel(
            f"the tokenizer {config.get('tokenizer_class', family)!r:.100} is not supported without a tokenizer.json"
        )
    config.require({"do_basic_tokenize": True, "never_split": None})
    document = _byte_pairs(folder, *names) if family == "roberta" else _word_pieces(folder, names[0])
    given = folder.config(within(subfolder, _SETTINGS[1]), optional=True).values | config.values
    specials = {role: _added(given.get(f"{role}_token", usual), True) for role, usual in _SPECIALS[family].items()}
    if family == "mpnet":
        specials["mask"]["lstrip"] = True
    if family != "roberta":
        document["model"]["unk_token"] = specials["unk"]["content"]

    ids = dict(document["model"]["vocab"])
    added = {token["content"]: token for token in specials.values()}
    for text, number in folder.config(within(subfolder, _SETTINGS[2]), optional=True).values.items():
        added.setdefault(text, _added(text, False))
        ids[text] = number
    for token in (_added(token, True) for token in given.get("additional_special_tokens", ())):
        added[token["content"]] = token
    for key, token in config.section("added_tokens_decoder").values.items():
        added[token["content"]], ids[token["content"]] = _added(token, False), int(key)
    if unknown := [text for text in added if text not in ids]:
        raise UnsupportedModel(f"{names[0]} lacks the special token {unknown[0]!r:.100}")

    listed = sorted(({"id": ids[text], **token} for text, token in added.items()), key=lambda token: token["id"])
    marks = {role: [specials[role]["content"], ids[specials[role]["content"]]] for role in ("sep", "cls")}
    if family in ("mpnet", "roberta"):
        marks_kind = {"type": "RobertaProcessing", "trim_offsets": True, "add_prefix_space": False}
    else:
        marks_kind = {"type": "BertProcessing"}
    return {"version": "1.0", "added_tokens": listed, "post_processor": marks_kind | marks, **document}


def _added(token: str | Document, special: bool) -> Document:
    fields: Document = {"content": token} if isinstance(token, str) else token
    special = fields.get("special", special)
    usual = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": not special, "special": special}
    return {"content": fields["content"], **{key: fields.get(key, value) for key, value in usual.items()}}


def _lines(folder: Folder, name: str) -> list[str]:
    """Not `splitlines`, which also splits at characters that are tokens in some vocabularies."""
    return re.split("\r?\n", folder.text(name).removesuffix("\n").removesuffix("\r"))


def _word_pieces(folder: Folder, name: str) -> Document:
    vocabulary = {token: number for number, token in enumerate(_lines(folder, name))}
    normalizer = {"clean_text": True, "handle_chinese_chars": True, "strip_accents": None, "lowercase": True}
    model = {"continuing_subword_prefix": "##", "max_input_chars_per_word": 100, "vocab": vocabulary}
    return {
        "normalizer": {"type": "BertNormalizer", **normalizer},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": {"type": "WordPiece", **model},
    }


def _byte_pairs(folder: Folder, vocabulary: str, merges: str) -> Document:
    pairs = [line for line in _lines(folder, merges) if line and not line.startswith("#version")]
    return {
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True},
        "model": {"type": "BPE", "vocab": folder.config(vocabulary).values, "merges": pairs},
    }
