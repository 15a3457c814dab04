"""The tokenizer classes of transformers 5, each as the steps that it builds around a vocabulary.

A class takes little but the vocabulary from tokenizer.json. Its normalizer, its splitting and mostly its template
come from its own code and from tokenizer_config.json, whatever the file says.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from bytemill.conversion.sources.config import Config

Document = dict[str, Any]
"""A tokenizer.json, or a part of one."""

Steps = tuple[list[Document], list[Document]]
"""Normalizers and pre-tokenizers."""

Pieces = list[tuple[str, float]]
"""A Unigram vocabulary, with each token's score."""


class TokenizerClass(NamedTuple):
    """`steps` is given the settings, and SentencePiece's character map if the file has one.

    In `pair`, the template for two texts, a special token is named by its role, and `:1` is a token type. That for
    one text ends with the token after `$A`. Without a template, the file's is kept.
    """

    model: Document
    specials: dict[str, str]
    steps: Callable[[Config, list[Document]], Steps] | None
    pair: str = ""
    sends_types: bool = False
    sent_types_in_4: bool = False
    takes_ends_in_4: bool = False  # from add_bos_token and add_eos_token
    mask_takes_space: bool = False
    resets_specials: bool = False  # whatever the files say of the spaces beside them
    extra_specials: tuple[str, ...] = ()
    arranged: Callable[[Pieces, Config], Pieces] = lambda pieces, _: pieces  # from the order of a SentencePiece file


def _step(kind: str, **settings: Any) -> Document:
    return {"type": kind, **settings}


def _replace(pattern: str, content: str) -> Document:
    return _step("Replace", pattern={"Regex": pattern}, content=content)


def _metaspace(scheme: str, split: bool = True) -> Document:
    return _step("Metaspace", replacement="▁", prepend_scheme=scheme, split=split)


def _byte_level(config: Config, use_regex: bool = True) -> Document:
    prefix = config.get("add_prefix_space", False)
    return _step("ByteLevel", add_prefix_space=prefix, trim_offsets=True, use_regex=use_regex)


def _bert(config: Config, _: list[Document]) -> Steps:
    normalizer = _step(
        "BertNormalizer",
        clean_text=True,
        handle_chinese_chars=config.get("tokenize_chinese_chars", True),
        strip_accents=config.get("strip_accents", False) if "strip_accents" in config else None,
        lowercase=config.get("do_lower_case", True),
    )
    return [normalizer], [_step("BertPreTokenizer")]


def _gpt2(config: Config, _: list[Document]) -> Steps:
    return [], [_byte_level(config)]


def _qwen2(config: Config, _: list[Document]) -> Steps:
    words = (
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
        r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    split = _step("Split", pattern={"Regex": words}, behavior="Isolated", invert=False)
    return [_step("NFC")], [split, _byte_level(config, use_regex=False)]


def _sentence_piece(config: Config, characters: list[Document]) -> Steps:
    return characters, [
        _step("WhitespaceSplit"),
        _metaspace("always" if config.get("add_prefix_space", True) else "never"),
    ]


def _t5(_: Config, characters: list[Document]) -> Steps:
    return characters, [_step("WhitespaceSplit"), _metaspace("always")]


def _albert(config: Config, characters: list[Document]) -> Steps:
    first = [_replace("``|''", '"')]
    first += [] if config.get("keep_accents", False) else [_step("NFKD"), _step("StripAccents")]
    first += [_step("Lowercase")] if config.get("do_lower_case", True) else []
    return _sentence_piece(config, first + characters)


def _deberta_v2(config: Config, characters: list[Document]) -> Steps:
    strip = _step("Strip", strip_left=False, strip_right=True)
    normalizers = [_step("Lowercase")] if config.get("do_lower_case", False) else []
    if characters:
        normalizers += [*characters, strip, _replace(" {2,}", " ")]
    else:
        normalizers += [_replace(r"\s{2,}|[\n\r\t]", " "), _step("NFC"), strip]
    splitters = [_step("Punctuation", behavior="Isolated")] if config.get("split_by_punct", False) else []
    return normalizers, [*splitters, _metaspace("always" if config.get("add_prefix_space", True) else "first")]


def _gemma(_: Config, __: list[Document]) -> Steps:
    return [_step("Replace", pattern={"String": " "}, content="▁")], []


def _llama(config: Config, _: list[Document]) -> Steps:
    scheme = "always" if config.get("legacy", False) else "first"
    return [], [_metaspace(scheme if config.get("add_prefix_space", True) else "never", split=False)]


def _clip(_: Config, __: list[Document]) -> Steps:
    words = r"<\|startoftext\|>|<\|endoftext\|>|'s|'t|'re|'ve|'m|'ll|'d|[\p{L}]+|[\p{N}]|[^\s\p{L}\p{N}]+"
    split = _step("Split", pattern={"Regex": words}, behavior="Removed", invert=True)
    return [_step("NFC"), _replace(r"\s+", " "), _step("Lowercase")], [split, _byte_level(Config("", {}))]


def _siglip(config: Config, characters: list[Document]) -> Steps:
    """It drops ASCII's punctuation."""
    lowercase = [_step("Lowercase")] if config.get("do_lower_case", True) else []
    return _t5(config, [*lowercase, _replace(r"[!-/:-@\[-`{-~]", ""), _replace(r"[\s▁]+", " "), *characters])


def _siglip2(config: Config, characters: list[Document]) -> Steps:
    return [_step("Lowercase"), *_gemma(config, characters)[0]], []


def _unscored(*texts: str) -> Pieces:
    return [(text, 0.0) for text in texts]


def _xlm_roberta_pieces(pieces: Pieces, _: Config) -> Pieces:
    return _unscored("<s>", "<pad>", "</s>", "<unk>") + pieces[3:] + _unscored("<mask>")


def _camembert_pieces(pieces: Pieces, _: Config) -> Pieces:
    first = [*_unscored("<s>NOTUSED", "<pad>", "</s>NOTUSED", "<unk>"), ("<unk>NOTUSED", -100.0)]
    return first + pieces[1:] + _unscored("<mask>")


def _t5_pieces(pieces: Pieces, config: Config) -> Pieces:
    if (count := config.count("extra_ids", 100, least=0)) > 2**16:
        raise config.invalid("extra_ids", "at most 65,536")
    return pieces + _unscored(*(f"<extra_id_{number}>" for number in reversed(range(count))))


_WORD_PIECES = _step("WordPiece", continuing_subword_prefix="##", max_input_chars_per_word=100)
_BYTE_PAIRS, _UNIGRAMS = _step("BPE"), _step("Unigram")
_CHARACTER_PAIRS = _step("BPE", fuse_unk=True, byte_fallback=True)

_BRACKETS = {"unk": "[UNK]", "sep": "[SEP]", "pad": "[PAD]", "cls": "[CLS]", "mask": "[MASK]"}
_DEBERTA = _BRACKETS | {"bos": "[CLS]", "eos": "[SEP]"}
_LLAMA = {"bos": "<s>", "eos": "</s>", "unk": "<unk>"}
_ROBERTA = _LLAMA | {"sep": "</s>", "pad": "<pad>", "cls": "<s>", "mask": "<mask>"}
_GPT2 = dict.fromkeys(("bos", "eos", "unk"), "<|endoftext|>")

_TYPED_PAIR = "cls $A sep $B:1 sep:1"
ROBERTA_PAIR = "RobertaProcessing"  # `cls $A sep sep $B sep`, and it trims the spaces off the tokens' offsets

GENERIC = TokenizerClass({}, {}, None, sent_types_in_4=True)
"""It takes tokenizer.json as it is."""

_BERT = TokenizerClass(_WORD_PIECES, _BRACKETS, _bert, _TYPED_PAIR, sends_types=True)
_XLM_ROBERTA = TokenizerClass(
    _UNIGRAMS, _ROBERTA, _sentence_piece, "bos $A eos eos $B eos", arranged=_xlm_roberta_pieces
)
_GEMMA = TokenizerClass(
    _CHARACTER_PAIRS,
    {"bos": "<bos>", "eos": "<eos>", "unk": "<unk>", "pad": "<pad>", "mask": "<mask>"},
    _gemma,
    takes_ends_in_4=True,
)

# By their names in lower case, without "Tokenizer" or "Fast". Most model types are spelled the same, dashes aside.
CLASSES = {
    **dict.fromkeys(("pretrained", "tokenizersbackend", "bloom"), GENERIC),
    **dict.fromkeys(("bert", "convbert", "electra", "mobilebert", "nomicbert", "squeezebert"), _BERT),
    **dict.fromkeys(("bart", "longformer", "roberta"), TokenizerClass(_BYTE_PAIRS, _ROBERTA, _gpt2, ROBERTA_PAIR)),
    "albert": TokenizerClass(
        _UNIGRAMS, _DEBERTA | {"unk": "<unk>", "pad": "<pad>"}, _albert, _TYPED_PAIR, sent_types_in_4=True
    ),
    "camembert": _XLM_ROBERTA._replace(
        mask_takes_space=True, extra_specials=("<s>NOTUSED", "</s>NOTUSED", "<unk>NOTUSED"), arranged=_camembert_pieces
    ),
    "clip": TokenizerClass(
        _step("BPE", continuing_subword_prefix="", end_of_word_suffix="</w>", unk_token="<|endoftext|>"),
        _GPT2 | {"bos": "<|startoftext|>", "pad": "<|endoftext|>"},
        _clip,
        "bos $A eos eos $B eos",
    ),
    "deberta": TokenizerClass(_BYTE_PAIRS, _DEBERTA, _gpt2, "cls $A sep sep $B sep", sends_types=True),
    "debertav2": TokenizerClass(_UNIGRAMS, _DEBERTA, _deberta_v2, _TYPED_PAIR, sends_types=True),
    "distilbert": _BERT._replace(sends_types=False),
    "gemma": _GEMMA,
    "gpt2": TokenizerClass(_BYTE_PAIRS, _GPT2, _gpt2),
    "llama": TokenizerClass(_CHARACTER_PAIRS, _LLAMA, _llama, takes_ends_in_4=True),
    "mpnet": TokenizerClass(_WORD_PIECES, _ROBERTA | {"unk": "[UNK]"}, _bert, ROBERTA_PAIR, mask_takes_space=True),
    "qwen2": TokenizerClass(
        _BYTE_PAIRS, dict.fromkeys(("eos", "unk", "pad"), "<|endoftext|>"), _qwen2, resets_specials=True
    ),
    "siglip": TokenizerClass(
        _UNIGRAMS | {"byte_fallback": True}, {"eos": "</s>", "unk": "<unk>", "pad": "</s>"}, _siglip, "$A eos $B eos"
    ),
    "siglip2": _GEMMA._replace(steps=_siglip2),
    "t5": TokenizerClass(
        _UNIGRAMS, {"eos": "</s>", "unk": "<unk>", "pad": "<pad>"}, _t5, "$A eos $B eos", arranged=_t5_pieces
    ),
    "xlmroberta": _XLM_ROBERTA,
}
CLASSES |= {"gte": _XLM_ROBERTA, "mt5": CLASSES["t5"]}
# Where a folder names no class, and the model type is not its name. Llama's type has tokenizers of every kind.
_USUAL_CLASSES = {"gemma3_text": "gemma", "llama": "pretrained", "qwen3": "qwen2"}
# Published folders of these model types often name the wrong class, so transformers ignores what they name.
_FIXED_CLASSES = {"modernbert": GENERIC, "mistral": GENERIC, "qwen2": CLASSES["qwen2"]}


def class_of(settings: Config, model: Config) -> TokenizerClass:
    """The class that tokenizer_config.json names, or else config.json, or else the usual one for the model type."""
    model_type = model.get("model_type", "")
    if model_type in _FIXED_CLASSES:
        return _FIXED_CLASSES[model_type]
    naming = next((config for config in (settings, model) if "tokenizer_class" in config), None)
    if naming is None:
        usual = _USUAL_CLASSES.get(model_type, re.sub("[-_]", "", model_type))
        return CLASSES.get(usual, GENERIC)
    if (name := re.sub("tokenizer(fast)?$", "", naming.get("tokenizer_class", "").lower())) not in CLASSES:
        raise naming.unsupported(
            "tokenizer_class", "if tokenizer.json says all that this class does, set it to TokenizersBackend"
        )
    return CLASSES[name]
