"""Writes tiny_decoders/, and the outputs that transformers and sentence-transformers give for them in float32.

    python -m tests.text.make_decoder_references tiny         tiny_decoders/, with references.npz
    python -m tests.text.make_decoder_references published    ../published/decoder_references.npz

Run it in an environment with sentence-transformers. The tests need only what it writes.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import tokenizers
import torch
import transformers as tf
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.base.modules import Dense, Normalize, Transformer
from sentence_transformers.cross_encoder.modules import LogitScore
from sentence_transformers.sentence_transformer.modules import Pooling

from tests.text.decoders import CASES, DECODERS, PAIRS, SINGLE, folder_of
from tests.text.texts import PLAIN
from tests.text.tiny import edit_json

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "max_position_embeddings": 300}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2}
EXACT = {"device": "cpu", "model_kwargs": {"dtype": torch.float32}}
CHAT = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content | trim }}<|im_end|>\n{% endfor %}"
CHAT += "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
RANKING = """{% set text = messages | selectattr("role", "eq", "document") | first %}
{% set query = messages | selectattr("role", "eq", "query") | first %}
{{ eos_token }}Asked: {{ query.content[0].text }} Found: {{ text.content[0].text }}. Is it so?"""
# Qwen3-Reranker's, as its README puts them together.
BEFORE = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the Instruct "
    'provided. Note that the answer can only be "yes" or "no".<|im_end|>\n<|im_start|>user\n'
)
INSTRUCTION = "Given a web search query, retrieve relevant passages that answer the query"
AFTER = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"


def learned(trainer, specials, size):
    texts = [*PLAIN, *[BEFORE, INSTRUCTION, "yes", "no"] * 9]
    trainer.train_from_iterator(texts, size, special_tokens=specials, show_progress=False)
    model = json.loads(trainer.to_str())["model"]
    return {"vocab": model["vocab"], "merges": [tuple(pair) for pair in model["merges"]]}


def qwen_tokenizer(**options):
    tokenizer = tf.Qwen2Tokenizer(**learned(tokenizers.ByteLevelBPETokenizer(), ["<|endoftext|>"], 380), **options)
    tokenizer.add_special_tokens({"extra_special_tokens": ["<|im_start|>", "<|im_end|>"]})
    tokenizer.add_tokens(["<think>", "</think>"])
    return tokenizer


def piece_tokenizer(cls, specials, **options):
    return cls(**learned(tokenizers.SentencePieceBPETokenizer(), specials, 200), add_bos_token=True, **options)


def save(folder, cls, tokenizer, **settings):
    """Every weight is random, and large enough for attention to be uneven. Published decoders are in bfloat16."""
    torch.manual_seed(0)
    model = cls(cls.config_class(vocab_size=len(tokenizer), pad_token_id=tokenizer.pad_token_id, **SIZES | settings))
    with torch.no_grad():
        for name, values in model.named_parameters():
            values.normal_(float("norm" in name and "Gemma" not in cls.__name__), 0.8 if "embed" in name else 0.15)
    model.to(torch.bfloat16).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def make_qwen3_embedder(scratch):
    """It is saved without `model.` but names a language model's class, and its settings are those of release 4."""
    source = save(scratch / "a", tf.Qwen3Model, qwen_tokenizer(add_eos_token=True), head_dim=16)
    prompts = {
        "prompts": {"query": "Instruct: Find the passage\nQuery:", "document": ""},
        "default_prompt_name": "query",
    }
    modules = [Transformer(source, max_seq_length=100), Pooling(32, "lasttoken"), Normalize()]
    SentenceTransformer(modules=modules, **prompts).save(str(folder := DECODERS / "qwen3-embedder"))
    older = {"rope_parameters": ..., "layer_types": ..., "rope_theta": 1000000, "rope_scaling": None, "dtype": ...}
    edit_json(folder / "config.json", architectures=["Qwen3ForCausalLM"], torch_dtype="bfloat16", **older)
    edit_json(folder / "tokenizer_config.json", backend=..., chat_template=CHAT)
    (folder / "sentence_bert_config.json").unlink()


def make_tiny_decoders(scratch):
    make_qwen3_embedder(scratch)

    tokenizer = piece_tokenizer(tf.GemmaTokenizer, ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>"], add_eos_token=True)
    gemma = {"head_dim": 12, "num_key_value_heads": 1, "query_pre_attn_scalar": 7, "sliding_window": 10}
    gemma |= {"use_bidirectional_attention": True, "layer_types": ["sliding_attention", "full_attention"]}
    dense = [Dense(*sizes, bias=False, activation_function=torch.nn.Identity()) for sizes in ((32, 48), (48, 32))]
    modules = [
        Transformer(save(scratch / "b", tf.Gemma3TextModel, tokenizer, **gemma)),
        Pooling(32),
        *dense,
        Normalize(),
    ]
    SentenceTransformer(modules=modules).save(str(DECODERS / "gemma-embedder"))

    tokenizer = piece_tokenizer(tf.LlamaTokenizer, ["<unk>", "<s>", "</s>"], pad_token="</s>")
    save(DECODERS / "mistral-bare", tf.MistralForCausalLM, tokenizer, sliding_window=9, tie_word_embeddings=True)
    llama = {"num_labels": 3, "attention_bias": True, "mlp_bias": True, "num_key_value_heads": 4}
    save(DECODERS / "llama-classifier", tf.LlamaForSequenceClassification, tokenizer, **llama)

    source = save(scratch / "c", tf.Qwen2ForCausalLM, qwen_tokenizer(chat_template=CHAT))
    options = {"processing_kwargs": {"chat_template": {"add_generation_prompt": True}}}
    modules = [Transformer(source, transformer_task="text-generation", **options), LogitScore(17, 40)]
    prompts = {"prompts": {"judge": "Is it an answer? "}, "default_prompt_name": "judge"}
    CrossEncoder(modules=modules, **prompts).save(str(DECODERS / "qwen2-reranker"))

    save(
        DECODERS / "qwen3-bare",
        tf.Qwen3ForCausalLM,
        qwen_tokenizer(chat_template=CHAT),
        head_dim=8,
        tie_word_embeddings=True,
    )
    tokenizer = qwen_tokenizer(chat_template=RANKING)
    source = save(scratch / "d", tf.Qwen3ForSequenceClassification, tokenizer, head_dim=8, num_labels=1)
    CrossEncoder(source).save(str(DECODERS / "qwen3-scorer"))
    for unneeded in [*DECODERS.rglob("README.md"), *DECODERS.rglob("generation_config.json")]:
        unneeded.unlink()
    for file in DECODERS.rglob("tokenizer.json"):
        file.write_text(json.dumps(json.loads(file.read_text()), ensure_ascii=False, separators=(",", ":")))


def as_qwen3_reranker(source):
    tokenizer = tf.AutoTokenizer.from_pretrained(source)
    model, scores = tf.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32), []
    before, after, (yes,), (no,) = map(tokenizer.encode, (BEFORE, AFTER, "yes", "no"))
    for query, text in PAIRS:
        ids = tokenizer.encode(f"<Instruct>: {INSTRUCTION}\n<Query>: {query}\n<Document>: {text}")
        ids = before + ids[: model.config.max_position_embeddings - len(before) - len(after)] + after
        logits = model(torch.tensor([ids])).logits[0, -1]
        scores.append(float(logits[yes] - logits[no]))
    return np.float32(scores)


@torch.no_grad()
def reference(source, role):
    if role in ("embedder", "mistral"):
        return SentenceTransformer(source, **EXACT).encode(SINGLE, batch_size=1, normalize_embeddings=True)
    if role in ("reranker", "scorer"):
        return CrossEncoder(source, **EXACT).predict(PAIRS, batch_size=1, activation_fn=torch.nn.Identity())
    if role == "bare":
        return as_qwen3_reranker(source)
    tokenizer = tf.AutoTokenizer.from_pretrained(source)
    model = tf.AutoModelForSequenceClassification.from_pretrained(source, dtype=torch.float32)
    inputs = (tokenizer(text, truncation=True, max_length=300, return_tensors="pt") for text in SINGLE)
    return torch.cat([model(**one).logits for one in inputs]).numpy()


@torch.no_grad()
def published():
    """The last token's vector for each text."""
    tokenizer, model = tf.AutoTokenizer.from_pretrained(SMOL), tf.AutoModel.from_pretrained(SMOL, dtype=torch.float32)
    rows = [model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0, -1] for text in SINGLE]
    return torch.stack(rows).numpy().astype(np.float16)


if __name__ == "__main__":
    if sys.argv[1:] == ["tiny"]:
        shutil.rmtree(DECODERS, ignore_errors=True)
        with tempfile.TemporaryDirectory() as scratch:
            make_tiny_decoders(Path(scratch))
            roles = {case: "mistral" if "mistral" in case else case.split("/")[0].split("-")[1] for case in CASES}
            outputs = {case: reference(str(folder_of(case, Path(scratch))), role) for case, role in roles.items()}
        np.savez_compressed(DECODERS / "references.npz", **outputs)
    elif sys.argv[1:] == ["published"]:
        np.savez_compressed(Path(__file__).parents[1] / "published/decoder_references.npz", **{SMOL: published()})
    else:
        sys.exit(__doc__)
