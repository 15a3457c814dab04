"""One tokenizer.json, from whichever files a folder has, with all that transformers would apply to it.

The tokens are those of transformers 5. Releases 4 and 5 differ in whether the model gets token types, and in who
adds Llama's and Gemma's first and last tokens. There the release that saved the folder decides, since it trained the
model. The document is edited as JSON, so that its bytes do not depend on the version of the `tokenizers` library.
"""

import json
import re
from typing import Any, NamedTuple, cast

from bytemill.conversion.sources.config import Config
from bytemill.conversion.sources.folder import Folder, within
from bytemill.conversion.sources.sentence_piece import SENTENCE_PIECE_FILES, read_sentence_piece
from bytemill.conversion.sources.tokenizer_classes import GENERIC, ROBERTA_PAIR, Document, TokenizerClass, class_of
from bytemill.errors import UnsupportedModel
from bytemill.inputs.options import Side

_FORMS = (["tokenizer.json"], ["vocab.txt"], ["vocab.json", "merges.txt"], *([name] for name in SENTENCE_PIECE_FILES))
_SETTINGS = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
_UNSUPPORTED = ("auto_map", "split_special_tokens", "fast_tokenizer_files", "fix_mistral_regex", "init_inputs")
_ROLES = ("bos", "eos", "unk", "sep", "pad", "cls", "mask")  # in the order in which new ones get their ids
_EXTRAS = ("additional_special_tokens", "extra_special_tokens")


class FolderTokenizer(NamedTuple):
    """`sends_types` says whether the model is told which text of a pair each token belongs to."""

    document: str
    sends_types: bool
    max_tokens: int | None
    truncation_side: Side
    special_ids: dict[str, int]  # by role, such as "pad"


def tokenizer_files(folder: Folder, subfolder: str) -> list[str]:
    settings = [name for name in _SETTINGS if folder.has(within(subfolder, name))]
    return [within(subfolder, name) for name in (*settings, *_form(folder, subfolder))]


def read_tokenizer(folder: Folder, subfolder: str, model: Config, lowercase: bool) -> FolderTokenizer:
    """`model` is config.json. With `lowercase`, text is lowercased first, whatever the tokenizer does."""
    config, specials_map, added = (folder.config(within(subfolder, name), optional=True) for name in _SETTINGS)
    config.require(dict.fromkeys(_UNSUPPORTED))
    if "added_tokens_decoder" in config:  # it replaced the other two files
        specials_map = added = Config("", {})
    kind, saved_by_4 = class_of(config, model), "backend" not in config
    if (form := _form(folder, subfolder))[0] in SENTENCE_PIECE_FILES:  # its control pieces take the place of these
        kind = kind._replace(extra_specials=())
    try:
        document = _read(folder, [within(subfolder, name) for name in form], kind, config)
        side = (document.get("truncation") or {}).get("direction", "right").lower()
        # A class cannot build on another kind of vocabulary. Release 4 takes such a file as it is.
        steps = kind.steps if _fits(document, kind) else None
        named, extras = _specials(kind if steps else GENERIC, config, specials_map)
        specials = [*named.values(), *extras]
        tokens = _added_tokens(document, config, added, specials)
        if kind.resets_specials:
            tokens |= {token["content"]: _added(token["content"], True) for token in specials}
        ids = _add_tokens(document, tokens, model.count("vocab_size", 2**31))
        marks = {role: (token["content"], ids[token["content"]]) for role, token in named.items()}
        if steps:
            _rebuild(document, kind, config, marks)
        if saved_by_4 and kind.takes_ends_in_4 and steps:
            ends = ["bos"] * config.get("add_bos_token", True) + ["$A"] + ["eos"] * config.get("add_eos_token", False)
            document["post_processor"] = _template(ends, ends + [f"{end}:1".replace("$A", "$B") for end in ends], marks)
        if lowercase:
            document["normalizer"] = _in_turn("normalizers", [{"type": "Lowercase"}, *_normalizers(document)])
        document |= {"truncation": None, "padding": None, "decoder": None}
        text = json.dumps(document, ensure_ascii=False, separators=(",", ":")).encode().decode()
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        raise UnsupportedModel(f"the model's tokenizer cannot be used: its files are damaged: {error!r:.200}") from None
    usual = ["token_type_ids"] * (kind.sends_types or (saved_by_4 and kind.sent_types_in_4))
    limit = next((config.count(key) for key in ("model_max_length", "max_len") if key in config), None)
    side = config.choice("truncation_side", ("left", "right"), side)
    sends_types = "token_type_ids" in config.get("model_input_names", usual)
    return FolderTokenizer(text, sends_types, limit, cast(Side, side), {role: marks[role][1] for role in marks})


def _form(folder: Folder, subfolder: str) -> list[str]:
    for names in _FORMS:
        if all(folder.has(within(subfolder, name)) for name in names):
            return names
    raise UnsupportedModel(
        f"the model has no {', nor '.join(map(' and '.join, _FORMS))}; "
        "save its tokenizer again with transformers, which writes tokenizer.json"
    )


def _read(folder: Folder, names: list[str], kind: TokenizerClass, config: Config) -> Document:
    if names[0].endswith("tokenizer.json"):
        return folder.config(names[0]).values
    if names[0].endswith(SENTENCE_PIECE_FILES):
        return read_sentence_piece(folder, names[0], kind, config)
    # Not `splitlines`, which also splits at characters that are tokens in some vocabularies.
    lines = re.split("\r?\n", folder.text(names[-1]).removesuffix("\n").removesuffix("\r"))
    if names[1:]:
        merges = [line for line in lines if line and not line.startswith("#version")]
        model = {"type": "BPE", "vocab": folder.config(names[0]).values, "merges": merges}
    else:
        model = {"type": "WordPiece", "vocab": {token: number for number, token in enumerate(lines)}}
    if model["type"] != kind.model.get("type"):
        raise UnsupportedModel(
            f"the model's tokenizer class cannot be built from {names[0]}; it needs a tokenizer.json"
        )
    return {"version": "1.0", "model": model}


def _fits(document: Document, kind: TokenizerClass) -> bool:
    """Old files do not name the type of their model. Byte-level pairs are not those of characters."""
    model = document["model"]
    found = "Unigram" if isinstance(model["vocab"], list) else "BPE" if "merges" in model else "WordPiece"
    if kind.model.get("byte_fallback") and "ByteLevel" in json.dumps(document.get("pre_tokenizer")):
        return False
    return bool(model.get("type", found) == kind.model.get("type"))


def _specials(kind: TokenizerClass, config: Config, specials_map: Config) -> tuple[dict[str, Document], list[Document]]:
    """The special tokens by role, and those that have none. A null in the settings switches a role off."""
    given = {f"{role}_token": text for role, text in kind.specials.items()} | config.with_nulls | specials_map.values
    named = {role: _added(token, True) for role in _ROLES if (token := given.pop(f"{role}_token", None))}
    if kind.mask_takes_space and isinstance((config.values | specials_map.values).get("mask_token", ""), str):
        named.get("mask", {})["lstrip"] = True
    extras = [token for key, token in given.items() if key.endswith("_token") and isinstance(token, str | dict)]
    lists = [settings.values[key] for settings in (config, specials_map) for key in _EXTRAS if key in settings]
    for listed in filter(None, lists or [kind.extra_specials]):
        extras += listed.values() if isinstance(listed, dict) else listed
    return named, [_added(token, True) for token in extras]


def _added_tokens(document: Document, config: Config, added: Config, specials: list[Document]) -> dict[str, Document]:
    """The tokens that are matched before a text is split, by their texts, from every file that may name them."""
    special_texts = {token["content"] for token in specials}
    stated = {number: _added(text, text in special_texts) for text, number in added.values.items()}
    stated |= {token["id"]: _added(token, False) for token in document.get("added_tokens", ())}
    stated |= {int(key): _added(token, False) for key, token in config.section("added_tokens_decoder").values.items()}
    tokens = {token["content"]: token for _, token in sorted(stated.items())}
    for token in specials:
        tokens.setdefault(token["content"], token)
    return tokens


def _add_tokens(document: Document, tokens: dict[str, Document], vocabulary_size: int) -> dict[str, int]:
    """Gives their ids. As in the library, a new token gets the next free id, whichever a file states."""
    words = document["model"]["vocab"]
    known = words if isinstance(words, dict) else {text: number for number, (text, _) in enumerate(words)}
    ids = {text: known[text] for text in tokens if text in known}
    ids |= {text: number for number, text in enumerate((text for text in tokens if text not in known), len(words))}
    # transformers would fail on a text with a token that the model has no vector for. Here it stays ordinary text.
    document["added_tokens"] = [{"id": ids[text], **tokens[text]} for text in tokens if ids[text] < vocabulary_size]
    return ids


def _added(token: str | Document, special: bool) -> Document:
    fields: Document = {"content": token} if isinstance(token, str) else token
    special = fields.get("special", special)
    usual = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": not special, "special": special}
    return {"content": fields["content"], **{key: fields.get(key, value) for key, value in usual.items()}}


def _rebuild(document: Document, kind: TokenizerClass, config: Config, marks: dict[str, tuple[str, int]]) -> None:
    """Put the class's steps around the file's vocabulary."""
    assert kind.steps
    own = document["model"]
    kept = {key: own[key] for key in ("unk_id", "unk_token", "vocab", "merges") if key in own}
    document["model"] = (
        kind.model | kept | ({"unk_token": marks["unk"][0]} if kind.model["type"] == "WordPiece" else {})
    )
    characters = [step for step in _normalizers(document) if step["type"] == "Precompiled"]
    normalizers, splitters = kind.steps(config, characters[:1])
    document["normalizer"] = _in_turn("normalizers", normalizers)
    document["pre_tokenizer"] = _in_turn("pretokenizers", splitters)
    if kind.pair == ROBERTA_PAIR:
        settings = {key: config.get(key, usual) for key, usual in (("trim_offsets", True), ("add_prefix_space", False))}
        document["post_processor"] = {"type": kind.pair, "sep": marks["sep"], "cls": marks["cls"], **settings}
    elif pair := kind.pair.split():
        document["post_processor"] = _template(pair[: pair.index("$A") + 2], pair, marks)


def _template(single: list[str], pair: list[str], marks: dict[str, tuple[str, int]]) -> Document:
    used: Document = {}

    def piece(entry: str) -> Document:
        name, _, type_id = entry.partition(":")
        if name.startswith("$"):
            return {"Sequence": {"id": name[1:], "type_id": int(type_id or 0)}}
        text, number = marks[name]
        used[text] = {"id": text, "ids": [number], "tokens": [text]}
        return {"SpecialToken": {"id": text, "type_id": int(type_id or 0)}}

    pieces = {"single": [*map(piece, single)], "pair": [*map(piece, pair)]}
    return {"type": "TemplateProcessing", **pieces, "special_tokens": used}


def _normalizers(document: Document) -> list[Any]:
    normalizer = document.get("normalizer")
    return list(normalizer.get("normalizers", [normalizer])) if normalizer else []


def _in_turn(key: str, steps: list[Document]) -> Document | None:
    return {"type": "Sequence", key: steps} if steps[1:] else next(iter(steps), None)
