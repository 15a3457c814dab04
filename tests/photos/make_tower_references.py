"""Writes the tiny models with two towers, and what transformers gives for them.

    python -m tests.photos.make_tower_references tiny         tiny_towers/, with references.npz in it
    python -m tests.photos.make_tower_references published    ../published/tower_references.npz

Run it in an environment with transformers, torch, sentencepiece and scikit-image. The tests need only what it writes.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import sentencepiece
import torch
import transformers as tf

from tests.photos.files import images
from tests.photos.towers import LABELS, TEXTS, TOWERS
from tests.text.texts import PLAIN
from tests.text.tokenizer_folders import CHARACTER_PAIRS, vocabulary_of

SMALL = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}


def answers(source, photos, texts, labels):
    """SigLIP is asked as its model cards say: in lower case, padded, and with no mask."""
    model, tokenizer = tf.AutoModel.from_pretrained(source, dtype="float32"), tf.AutoTokenizer.from_pretrained(source)
    is_clip = model.config.model_type == "clip"
    processor = (tf.CLIPImageProcessorPil if is_clip else tf.SiglipImageProcessorPil).from_pretrained(source)
    texts = [*texts, *(f"This is a photo of {label}." for label in labels)]
    ids = tokenizer(
        texts if is_clip else [text.lower() for text in texts],
        padding="max_length",
        truncation=True,
        max_length=model.config.text_config.max_position_embeddings,
        return_tensors="pt",
    ).input_ids
    with torch.no_grad():
        result = model(input_ids=ids, pixel_values=processor(photos, return_tensors="pt").pixel_values)
    logits = result.logits_per_image[:, -len(labels) :]
    scores = logits.softmax(-1) if is_clip else logits.sigmoid()
    return {"text": result.text_embeds[: -len(labels)], "image": result.image_embeds, "scores": scores}


def clip_tokenizer():
    return tf.CLIPTokenizer().train_new_from_iterator([PLAIN], 400)


def siglip_tokenizer(folder):
    folder.mkdir(parents=True)
    (rules := folder / "rules.tsv").write_text("2581\t20\n")  # the one of the usual 240 KB that matters here
    with (folder / "spiece.model").open("wb") as file:
        ids = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=(text.lower() for text in PLAIN),
            model_writer=file,
            vocab_size=340,
            byte_fallback=True,
            normalization_rule_tsv=os.path.relpath(rules),
            **ids,
        )
    rules.unlink()
    return tf.SiglipTokenizer(str(folder / "spiece.model"))


def siglip2_tokenizer():
    model = vocabulary_of(CHARACTER_PAIRS)["model"]
    merges = list(map(tuple, model["merges"]))
    names = {"bos_token": "<s>", "eos_token": "</s>", "add_bos_token": False, "add_eos_token": True}
    return tf.GemmaTokenizer(model["vocab"], merges, padding_side="right", **names)


def save(name, cls, processor, text, vision, **settings):
    """Every weight is random, the normalizations' too."""
    torch.manual_seed(0)
    text = SMALL | text | {"vocab_size": len(processor.tokenizer)}
    model = cls(cls.config_class(text_config=text, vision_config=SMALL | vision, **settings))
    for key, values in model.state_dict().items():
        values.normal_(2.0 if key == "logit_scale" else float("norm" in key and key.endswith("weight")), 0.25)
    model.half().save_pretrained(TOWERS / name)
    processor.save_pretrained(TOWERS / name)
    for file in (TOWERS / name).glob("tokenizer.json"):
        file.write_text(json.dumps(json.loads(file.read_text())))
    return answers(TOWERS / name, images(), TEXTS, LABELS)


def make_tiny():
    shutil.rmtree(TOWERS, ignore_errors=True)
    tokenizer, square = clip_tokenizer(), tf.SiglipImageProcessorPil(size={"height": 36, "width": 36})
    clip = tf.CLIPProcessor(tf.CLIPImageProcessorPil(size={"shortest_edge": 24}, crop_size=24), tokenizer)
    ends, wider = {"eos_token_id": tokenizer.eos_token_id}, {"hidden_size": 24, "image_size": 24, "patch_size": 8}
    siglip, patches = (
        tf.SiglipProcessor(square, siglip_tokenizer(TOWERS / "siglip")),
        {"image_size": 36, "patch_size": 8},
    )
    narrower = {"hidden_size": 8, "projection_size": 16}
    return {
        "clip": save("clip", tf.CLIPModel, clip, ends, wider, projection_dim=12),
        "siglip": save("siglip", tf.SiglipModel, siglip, {}, patches),
        "siglip2": save("siglip2", tf.SiglipModel, tf.SiglipProcessor(square, siglip2_tokenizer()), narrower, patches),
    }, TOWERS / "references.npz"


def make_published():
    from tests.published.image_models import NAMED_PHOTOS, TWO_TOWERS, WORDS, photo

    photos = [photo(one) for one in NAMED_PHOTOS]
    found = {name.split("/")[1]: answers(name, photos, TEXTS, WORDS) for name in TWO_TOWERS}
    return found, Path(__file__).parents[1] / "published/tower_references.npz"


if __name__ == "__main__":
    for which in sys.argv[1:]:
        references, path = {"tiny": make_tiny, "published": make_published}[which]()
        np.savez(path, **{f"{name}/{key}": x.numpy() for name, own in references.items() for key, x in own.items()})
