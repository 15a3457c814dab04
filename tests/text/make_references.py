"""Writes the tiny models, and the outputs that transformers and sentence-transformers give in float32.

    python -m tests.text.make_references tiny         tiny_models/, and tiny_models/references.npz
    python -m tests.text.make_references published    ../published/text_references.npz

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
from sentence_transformers.sentence_transformer.modules import LayerNorm, Pooling

from tests.published.text_models import PUBLISHED
from tests.text.texts import MULTILINGUAL, PASSAGES, PLAIN, QUERIES, TEXTS

HERE = Path(__file__).parent
TINY = HERE / "tiny_models"
SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
BERT_SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
ROBERTA_SPECIALS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]


def learned(trainer, specials, size, **options):
    """The model section of a small tokenizer. Most of the world's characters stay unknown to it."""
    trainer.train_from_iterator(
        PLAIN * 2 + MULTILINGUAL[:4], size, special_tokens=specials, show_progress=False, **options
    )
    return json.loads(trainer.to_str())["model"]


def word_pieces(cls, specials=BERT_SPECIALS, lowercase=True):
    vocabulary = learned(tokenizers.BertWordPieceTokenizer(lowercase=lowercase), specials, 220)["vocab"]
    return cls(vocabulary, do_lower_case=lowercase, model_max_length=200)


def byte_pairs():
    model = learned(tokenizers.ByteLevelBPETokenizer(), ROBERTA_SPECIALS, 330)
    return tf.RobertaTokenizer(model["vocab"], [tuple(pair) for pair in model["merges"]])


def unigrams():
    model = learned(tokenizers.SentencePieceUnigramTokenizer(), ROBERTA_SPECIALS, 220, unk_token="<unk>")
    return tf.XLMRobertaTokenizer([tuple(entry) for entry in model["vocab"]])


def save(folder, cls, tokenizer, **settings):
    """Every weight is random, the biases and LayerNorms too, and large enough for attention to be uneven."""
    torch.manual_seed(0)
    model = cls(cls.config_class(vocab_size=len(tokenizer), pad_token_id=tokenizer.pad_token_id, **settings))
    with torch.no_grad():
        for name, values in model.named_parameters():
            is_gain = "norm" in name.lower() and name.endswith("weight")
            values.normal_(float(is_gain), 0.8 if "embeddings.weight" in name or "relative" in name else 0.15)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def make_tiny_models(scratch):
    bert = {**SIZES, "max_position_embeddings": 64}
    encoder = Transformer(save(scratch / "a", tf.BertModel, word_pieces(tf.BertTokenizer), **bert), max_seq_length=48)
    modules = [encoder, Pooling(32, "mean"), Normalize()]
    SentenceTransformer(modules=modules, prompts={"query": "a question: "}).save(str(TINY / "bert-embedder"))

    cased = word_pieces(tf.BertTokenizer, lowercase=False)
    odd_sizes = {**bert, "hidden_size": 30, "intermediate_size": 37, "num_attention_heads": 3, "hidden_act": "gelu_new"}
    modules = [
        Transformer(save(scratch / "b", tf.BertModel, cased, **odd_sizes)),
        Pooling(30, ("cls", "max", "mean_sqrt_len_tokens", "lasttoken")),
        Dense(120, 24),
        Normalize(),
        Dense(24, 20, bias=False, activation_function=torch.nn.Identity(), use_residual=True),
        LayerNorm(20),
    ]
    prompts = {"prompts": {"query": "the question: ", "document": "the text: "}, "default_prompt_name": "document"}
    SentenceTransformer(modules=modules, **prompts).save(str(TINY / "bert-dense"))

    head = tf.BertForSequenceClassification
    folder = save(scratch / "c", head, word_pieces(tf.BertTokenizer), num_labels=1, **bert)
    CrossEncoder(folder).save(str(TINY / "bert-reranker"))

    sizes = {"dim": 32, "hidden_dim": 64, "n_layers": 2, "n_heads": 4, "max_position_embeddings": 64}
    labels = {"id2label": {0: "négatif", 1: "neutral", 2: "positive"}, "activation": "relu"}
    head = tf.DistilBertForSequenceClassification
    save(TINY / "distilbert-classifier", head, word_pieces(tf.DistilBertTokenizer), **sizes, **labels)

    roberta = {**SIZES, "max_position_embeddings": 66, "type_vocab_size": 1, "layer_norm_eps": 1e-5}
    save(TINY / "roberta-masked", tf.RobertaForMaskedLM, byte_pairs(), **roberta)
    head = tf.XLMRobertaForSequenceClassification
    save(TINY / "xlm-roberta-reranker", head, unigrams(), num_labels=1, hidden_act="silu", **roberta)

    tokenizer = word_pieces(tf.MPNetTokenizer, [*ROBERTA_SPECIALS, "[UNK]"])
    encoder = Transformer(
        save(scratch / "d", tf.MPNetModel, tokenizer, max_position_embeddings=162, **SIZES), max_seq_length=160
    )
    SentenceTransformer(modules=[encoder, Pooling(32, "mean"), Normalize()]).save(str(TINY / "mpnet-embedder"))

    modern = {**SIZES, "num_hidden_layers": 4, "local_attention": 16, "max_position_embeddings": 128}
    modern |= dict.fromkeys(["bos_token_id", "cls_token_id"], 0) | dict.fromkeys(["eos_token_id", "sep_token_id"], 2)
    generic = tf.TokenizersBackend(tokenizer_object=byte_pairs().backend_tokenizer, pad_token="<pad>")
    save(TINY / "modernbert-masked", tf.ModernBertForMaskedLM, generic, **modern)
    modern |= {f"{part}_bias": True for part in ("norm", "attention", "mlp", "classifier")}
    modern |= {"num_hidden_layers": 2, "num_labels": 4, "problem_type": "multi_label_classification"}
    save(
        TINY / "modernbert-classifier",
        tf.ModernBertForSequenceClassification,
        generic,
        classifier_pooling="mean",
        **modern,
    )
    for card in TINY.rglob("README.md"):
        card.unlink()


@torch.no_grad()
def reference(source, kind):
    if kind == "embedder":
        return SentenceTransformer(source, device="cpu").encode(TEXTS, batch_size=1)
    tokenizer = tf.AutoTokenizer.from_pretrained(source)
    model = (tf.AutoModel if kind == "encoder" else tf.AutoModelForSequenceClassification).from_pretrained(source)
    skipped_positions = 2 * ("roberta" in model.config.model_type)
    limit = min(tokenizer.model_max_length, model.config.max_position_embeddings - skipped_positions)
    rows = []
    for texts in zip(QUERIES, PASSAGES, strict=True) if kind == "reranker" else zip(TEXTS):
        # As batches of one: alone, an empty second text would be taken for none.
        output = model(**tokenizer(*([text] for text in texts), truncation=True, max_length=limit, return_tensors="pt"))
        mean = kind == "encoder" and output.last_hidden_state[0].mean(0)
        rows.append(mean / mean.norm() if kind == "encoder" else output.logits[0].squeeze())
    return torch.stack(rows).numpy()


if __name__ == "__main__":
    if sys.argv[1:] == ["tiny"]:
        shutil.rmtree(TINY)
        with tempfile.TemporaryDirectory() as scratch:
            make_tiny_models(Path(scratch))
        kinds = {"dense": "embedder", "masked": "encoder"}
        roles = {folder: folder.name.rpartition("-")[2] for folder in sorted(TINY.iterdir())}
        outputs = {folder.name: reference(str(folder), kinds.get(role, role)) for folder, role in roles.items()}
        np.savez_compressed(TINY / "references.npz", **outputs)
    elif sys.argv[1:] == ["published"]:
        outputs = {name: reference(name, kind) for name, kind in PUBLISHED.items()}
        # Float16 halves the file, and moves a cosine by less than 1e-7.
        outputs = {name: rows.astype(np.float16) if rows.size > 1000 else rows for name, rows in outputs.items()}
        by_name = {name.split("/")[1]: rows for name, rows in outputs.items()}
        np.savez_compressed(HERE.parent / "published/text_references.npz", **by_name)
    else:
        sys.exit(__doc__)
