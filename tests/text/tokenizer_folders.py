"""A folder for each tokenizer class in each way of saving it, built on the tiny models' three vocabularies."""

import json
import struct
from pathlib import Path

from bytemill.graph.onnx.framing import field
from tests.text.texts import MULTILINGUAL, ODD, PLAIN

TINY = Path(__file__).parent / "tiny_models"
REFERENCES = TINY.parent / "token_references/transformers_{}.json.xz"

TEXTS = [
    *PLAIN[:6],
    *MULTILINGUAL,
    *ODD,
    *("the old hill ", " the  old   hill", "one\n\ntwo\u00a0three\u3000", "It's ``so'' 12345, isn't it?!"),
    *("a covid19 cat", "A COVID19 cat, xcovid19s", "the  [E1] dog[E1]s [e1]", "<ent>a <ENT> b <img> c"),
    *("a <mask>b [MASK] c<unk>[UNK]", "x<|endoftext|> y <bos>z<eos> </s> w", "<s>NOTUSED here"),
]
PAIRS = [(PLAIN[2], PLAIN[3]), ("a cat ", " [E1] dog"), ("a", "")]

WORD_PIECES, BYTE_PAIRS, UNIGRAMS = "bert-embedder", "roberta-masked", "xlm-roberta-reranker"
CHARACTER_PAIRS = "character pairs"
# UNIGRAMS with other first entries, since these classes expect the unknown token in its usual place.
ALBERT = ("<pad>", "<unk>", "[CLS]", "[SEP]", "[MASK]")
DEBERTA = ("[PAD]", "[CLS]", "[SEP]", "[UNK]", "[MASK]")
T5 = ("<pad>", "</s>", "<unk>", "<s>", "<mask>")
# The SentencePiece file of each model type that has one, and its first pieces.
SENTENCE_PIECES = {
    "albert": ("spiece.model", (*ALBERT, "[E1]")),
    "camembert": ("sentencepiece.bpe.model", ("<unk>", "<s>", "</s>")),
    "deberta-v2": ("spm.model", (*DEBERTA[:4], "[E1]")),
    "t5": ("spiece.model", T5[:3]),
    "xlm-roberta": ("sentencepiece.bpe.model", ("<unk>", "<s>", "</s>")),
}

# Each class's usual model type, its vocabulary, and settings that are not its defaults.
CASED = {"do_lower_case": False, "strip_accents": True, "tokenize_chinese_chars": False}
PREFIX, NO_PREFIX = {"add_prefix_space": True}, {"add_prefix_space": False}
CLASSES = {
    "AlbertTokenizer": ("albert", ALBERT, NO_PREFIX | {"do_lower_case": False, "keep_accents": True}),
    "BartTokenizer": ("bart", BYTE_PAIRS, PREFIX),
    "BertTokenizer": ("bert", WORD_PIECES, CASED),
    "CamembertTokenizer": ("camembert", UNIGRAMS, NO_PREFIX),
    "DebertaTokenizer": ("deberta", BYTE_PAIRS, PREFIX),
    "DebertaV2Tokenizer": ("deberta-v2", DEBERTA, NO_PREFIX | {"do_lower_case": True, "split_by_punct": True}),
    "DistilBertTokenizer": ("bert", WORD_PIECES, CASED | {"model_input_names": ["input_ids", "token_type_ids"]}),
    "ElectraTokenizer": ("electra", WORD_PIECES, CASED),
    "GemmaTokenizer": ("gemma", CHARACTER_PAIRS, {"add_bos_token": False, "add_eos_token": True}),
    "GPT2Tokenizer": ("gpt2", BYTE_PAIRS, PREFIX),
    "LlamaTokenizer": ("llama", CHARACTER_PAIRS, {"legacy": True, "add_eos_token": True}),
    "MPNetTokenizer": ("mpnet", "mpnet-embedder", CASED),
    "PreTrainedTokenizerFast": ("bert", WORD_PIECES, CASED),
    "Qwen2Tokenizer": ("qwen2", BYTE_PAIRS, PREFIX),
    "RobertaTokenizer": ("roberta", BYTE_PAIRS, PREFIX | {"cls_token": "<pad>"}),
    "T5Tokenizer": ("t5", T5, {}),
    "XLMRobertaTokenizer": ("xlm-roberta", UNIGRAMS, NO_PREFIX),
}


def vocabulary_of(name):
    if isinstance(name, tuple):
        document = vocabulary_of(UNIGRAMS) | {"post_processor": None}
        for number, text in enumerate(name):
            document["model"]["vocab"][number][0] = document["added_tokens"][number]["content"] = text
        document["model"]["unk_id"] = [text[1:-1].lower() for text in name].index("unk")
        return document
    document = json.loads((TINY / (BYTE_PAIRS if name == CHARACTER_PAIRS else name) / "tokenizer.json").read_text())
    if name == CHARACTER_PAIRS:
        model = json.loads(json.dumps(document["model"], ensure_ascii=False).replace("Ġ", "▁"))
        model["vocab"] |= {f"<0x{byte:02X}>": len(model["vocab"]) + byte for byte in range(256)}
        document |= {
            "model": model | {"unk_token": "<unk>"},
            **dict.fromkeys(("pre_tokenizer", "post_processor", "decoder")),
        }
    return document


def _token(content, **flags):
    usual = dict.fromkeys(("lstrip", "rstrip", "single_word", "special"), False)
    return {"content": content, "normalized": True} | usual | flags


def _new_tokens(files):
    first = len(files["tokenizer.json"]["model"]["vocab"])
    return dict(enumerate([_token("covid19"), _token("[E1]", special=True, normalized=False, lstrip=True)], first))


def as_5_saves_it(files, settings):
    files["tokenizer_config.json"]["backend"] = "tokenizers"


def with_other_settings(files, settings):
    files["tokenizer_config.json"] |= settings | {"backend": "tokenizers"}


def as_4_saves_it(files, settings):
    listed = {token["id"]: token for token in files["tokenizer.json"]["added_tokens"]}
    decoder = {number: {key: token[key] for key in token if key != "id"} for number, token in listed.items()}
    files["tokenizer_config.json"] |= settings | {"added_tokens_decoder": decoder}


def with_other_steps_in_the_file(files, settings):
    as_5_saves_it(files, settings)
    splitter = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
    files["tokenizer.json"] |= {"normalizer": {"type": "NFKD"}, "pre_tokenizer": splitter, "post_processor": None}


def with_tokens_in_the_file(files, settings):
    as_5_saves_it(files, settings)
    files["tokenizer.json"]["added_tokens"] += [{"id": number} | token for number, token in _new_tokens(files).items()]


def with_tokens_in_the_settings_alone(files, settings):
    as_4_saves_it(files, {"backend": "tokenizers", "extra_special_tokens": ["<ent>"], "image_token": "<img>"})
    files["tokenizer_config.json"]["added_tokens_decoder"] |= _new_tokens(files)


def with_tokens_in_the_old_files(files, settings):
    as_5_saves_it(files, settings)
    files["added_tokens.json"] = {token["content"]: number for number, token in _new_tokens(files).items()}
    mask = {"content": "<img>", "lstrip": True, "rstrip": True, "normalized": False, "single_word": False}
    files["special_tokens_map.json"] = {"mask_token": mask, "additional_special_tokens": ["<ent>"]}


def named_in_the_models_config(files, settings):
    files["config.json"] = {"model_type": "mpnet", "tokenizer_class": files["tokenizer_config.json"]["tokenizer_class"]}
    files["tokenizer_config.json"] = {"backend": "tokenizers"}


def named_nowhere(files, settings):
    files["tokenizer_config.json"] = {"backend": "tokenizers"}


def as_a_bare_vocabulary(files, settings):
    with_tokens_in_the_old_files(files, settings)
    del files["special_tokens_map.json"]["mask_token"]
    model = files.pop("tokenizer.json")["model"]
    if model["type"] == "BPE":
        files["vocab.json"] = model["vocab"]
        files["merges.txt"] = "#version: 0.2\n" + "".join(f"{a} {b}\n" for a, b in model["merges"])
    else:
        files["vocab.txt"] = "".join(f"{word}\n" for word in sorted(model["vocab"], key=model["vocab"].get))


def as_a_sentence_piece_model(files, settings):
    as_5_saves_it(files, settings)
    name, pieces = SENTENCE_PIECES[files["config.json"]["model_type"]]
    content = []
    for text, score in [*((text, 0) for text in pieces), *files.pop("tokenizer.json")["model"]["vocab"][5:]]:
        role = 2 if "unk" in text.lower() else 4 if text == "[E1]" else 3 if text in pieces else 1
        content += field(1, [*field(1, [text.encode()]), struct.pack("<BfBB", 2 << 3 | 5, score, 3 << 3, role)])
    files[name] = b"".join(content)


def as_a_sentence_piece_model_with_more_tokens(files, settings):
    as_a_sentence_piece_model(files, settings)
    files["tokenizer_config.json"] |= settings | {"extra_ids": 3}
    files["added_tokens.json"] = {"covid19": 1000}


def under_modernbert(files, settings):
    with_other_settings(files, settings)
    files["config.json"]["model_type"] = "modernbert"


WAYS = [
    *(as_5_saves_it, as_4_saves_it, with_other_settings, with_other_steps_in_the_file, with_tokens_in_the_file),
    *(with_tokens_in_the_settings_alone, with_tokens_in_the_old_files, named_in_the_models_config, named_nowhere),
    *(as_a_bare_vocabulary, under_modernbert),
]
SENTENCE_PIECE_WAYS = [as_a_sentence_piece_model, as_a_sentence_piece_model_with_more_tokens]


def folders(name, parent):
    """Each way's name, and its folder."""
    model_type, vocabulary, settings = CLASSES[name]
    for way in WAYS + SENTENCE_PIECE_WAYS * (model_type in SENTENCE_PIECES):
        if way is as_a_bare_vocabulary and (
            vocabulary not in (WORD_PIECES, BYTE_PAIRS, "mpnet-embedder") or name.endswith("Fast")
        ):
            continue
        files = {
            "config.json": {"model_type": model_type},
            "tokenizer.json": vocabulary_of(vocabulary),
            "tokenizer_config.json": {"tokenizer_class": name},
        }
        way(files, settings)
        (folder := parent / name / way.__name__).mkdir(parents=True)
        for file, content in files.items():
            content = json.dumps(content) if isinstance(content, dict) else content
            (folder / file).write_bytes(content.encode() if isinstance(content, str) else content)
        yield way.__name__, folder
