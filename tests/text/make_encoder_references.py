"""Writes tiny_encoders/, and the outputs that transformers and sentence-transformers give in float32.

    python -m tests.text.make_encoder_references tiny         tiny_encoders/, with its references.npz
    python -m tests.text.make_encoder_references published    ../published/encoder_references.npz

Run it in an environment with sentence-transformers. The tests need only what it writes.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import tokenizers
import torch
import transformers as tf
from sentence_transformers import SentenceTransformer
from sentence_transformers.base.modules import Dense, Normalize, Transformer
from sentence_transformers.sentence_transformer.modules import Pooling

from tests.text.make_references import byte_pairs, learned, reference, save, unigrams, word_pieces
from tests.text.texts import PASSAGES, QUERIES, TEXTS

HERE = Path(__file__).parent
TINY = HERE / "tiny_encoders"
SIZES = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
SIZES |= {"max_position_embeddings": 96}


def sentence_pieces(cls, specials, unknown, **settings):
    model = learned(tokenizers.SentencePieceUnigramTokenizer(), specials, 150, unk_token=unknown)
    return cls([tuple(entry) for entry in model["vocab"]], **settings)


def in_the_names_of_5(folder, cls):
    """Unless it is told otherwise, transformers saves the names that the published checkpoints have."""
    cls.from_pretrained(folder).save_pretrained(folder, save_original_format=False)


def make_debertas():
    tokenizer = sentence_pieces(tf.DebertaV2Tokenizer, ["[PAD]", "[CLS]", "[SEP]", "[UNK]", "[MASK]"], "[UNK]")
    relative = {**SIZES, "relative_attention": True, "pos_att_type": "p2c|c2p"}
    v3 = {"position_buckets": 16, "share_att_key": True, "norm_rel_ebd": "layer_norm", "position_biased_input": False}
    save(TINY / "deberta-classifier", tf.DebertaV2ForSequenceClassification, tokenizer, num_labels=3, **relative, **v3)
    save(TINY / "deberta-tagger", tf.DebertaV2ForTokenClassification, tokenizer, num_labels=3, **relative, **v3)
    v2 = {"conv_kernel_size": 5, "max_relative_positions": 20, "embedding_size": 12, "type_vocab_size": 2}
    v2 |= {"pooler_hidden_act": "relu", "num_labels": 1}
    save(TINY / "deberta-reranker", tf.DebertaV2ForSequenceClassification, tokenizer, **relative, **v2)
    one_term = {"pos_att_type": ["p2c"], "legacy": False, "max_relative_positions": 30}
    save(TINY / "deberta-masked", tf.DebertaV2ForMaskedLM, tokenizer, **relative | v3 | one_term)


def make_t5s(scratch):
    tokenizer = sentence_pieces(tf.T5Tokenizer, ["<pad>", "</s>", "<unk>"], "<unk>", extra_ids=2, model_max_length=200)
    sizes = {"d_model": 16, "d_kv": 6, "d_ff": 24, "num_layers": 2, "num_heads": 3, "num_decoder_layers": 1}
    encoder = Transformer(save(scratch / "t5", tf.T5EncoderModel, tokenizer, **sizes))
    modules = [encoder, Pooling(16, "mean"), Dense(16, 12, bias=False), Normalize()]
    SentenceTransformer(modules=modules).save(str(TINY / "t5-embedder"))
    buckets = {"relative_attention_num_buckets": 14, "relative_attention_max_distance": 50}
    save(TINY / "mt5-whole", tf.MT5ForConditionalGeneration, tokenizer, **sizes, **buckets)


def make_tiny_models(scratch):
    make_debertas()
    make_t5s(scratch)
    words = word_pieces(tf.BertTokenizer)
    save(
        TINY / "electra-reranker", tf.ElectraForSequenceClassification, words, num_labels=1, embedding_size=16, **SIZES
    )
    save(TINY / "electra-masked", tf.ElectraForMaskedLM, words, embedding_size=10, **SIZES)

    bart = {"encoder_layers": 1, "encoder_ffn_dim": 24, "encoder_attention_heads": 2, "max_position_embeddings": 96}
    bart |= {"decoder_layers": 2, "decoder_ffn_dim": 20, "decoder_attention_heads": 4, "scale_embedding": True}
    save(TINY / "bart-classifier", tf.BartForSequenceClassification, byte_pairs(), d_model=16, **bart)

    save(TINY / "nomic-masked", tf.NomicBertForMaskedLM, words, **SIZES)
    head = tf.NomicBertForSequenceClassification
    in_the_names_of_5(save(TINY / "nomic-reranker", head, words, num_labels=1, **SIZES), head)

    # GTE's own NTK scaling by 4, of a base of 500, in the terms that transformers has.
    scaled = {"rope_type": "linear", "rope_theta": 500.0 * 4, "factor": 4 ** (2 / 8)}
    save(TINY / "gte-masked", tf.GteForMaskedLM, words, rope_parameters=scaled, type_vocab_size=0, **SIZES)
    head = tf.GteForSequenceClassification
    in_the_names_of_5(save(TINY / "gte-reranker", head, unigrams(), num_labels=1, **SIZES), head)
    for card in TINY.rglob("README.md"):
        card.unlink()


@torch.no_grad()
def logits(source, cls, *columns):
    tokenizer, model = tf.AutoTokenizer.from_pretrained(source), cls.from_pretrained(source)
    options = {"truncation": True, "max_length": model.config.max_position_embeddings, "return_tensors": "pt"}
    return [model(**tokenizer(*([x] for x in texts), **options)).logits[0] for texts in zip(*columns, strict=True)]


def mean_of_the_encoder(source):
    return SentenceTransformer(source, device="cpu").encode(TEXTS, batch_size=1, normalize_embeddings=True)


def tiny_references():
    for folder in sorted(TINY.iterdir()):
        match folder.name.rpartition("-")[2]:
            case "tagger":
                yield folder.name, torch.cat(logits(folder, tf.AutoModelForTokenClassification, TEXTS[:8]))
            case "masked":
                yield folder.name, reference(str(folder), "encoder")
                rows = logits(folder, tf.AutoModelForMaskedLM, TEXTS[:4])
                yield f"{folder.name}.splade", torch.stack([row.relu().log1p().amax(0) for row in rows])
            case "whole":
                yield folder.name, mean_of_the_encoder(str(folder))
            case kind:
                yield folder.name, reference(str(folder), kind)


def published_references():
    for name in ("google-t5/t5-small", "google/flan-t5-small"):
        yield name.partition("/")[2], mean_of_the_encoder(name).astype(np.float16)
    pairs = QUERIES[:12], PASSAGES[:12]
    yield "bart-large-mnli", torch.stack(logits("facebook/bart-large-mnli", tf.BartForSequenceClassification, *pairs))


if __name__ == "__main__":
    if sys.argv[1:] == ["tiny"]:
        shutil.rmtree(TINY, ignore_errors=True)
        with tempfile.TemporaryDirectory() as scratch:
            make_tiny_models(Path(scratch))
        np.savez_compressed(TINY / "references.npz", **dict(tiny_references()))
    elif sys.argv[1:] == ["published"]:
        np.savez_compressed(HERE.parent / "published/encoder_references.npz", **dict(published_references()))
    else:
        sys.exit(__doc__)
