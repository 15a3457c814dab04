"""Seeded models of architectures that only the extra `export` converts, and their libraries' own answers.

    python -m tests.photos.make_exports    writes references/

Run it with that extra. `make test` needs only what it writes, and tests/exports uses the rest.
"""

import json

import numpy as np
import timm
import torch
import transformers as tf

from tests.photos.files import images
from tests.photos.processors import REFERENCES, TIMM, digest

NAMES = ["cat", "dog", "café au lait", "fox"]
LABELS = {"id2label": dict(enumerate(NAMES))}
RESNET = {"embedding_size": 8, "hidden_sizes": [8, 8, 16, 16], "depths": [1] * 4}
VIT = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
DETR = {"d_model": 32, "num_queries": 30, **LABELS} | {
    f"{part}_{key}": value
    for part in ("encoder", "decoder")
    for key, value in {"layers": 2, "ffn_dim": 32, "attention_heads": 2}.items()
}
RT_DETR = DETR | {"encoder_hidden_dim": 32, "encoder_in_channels": [8, 16, 16], "decoder_in_channels": [32] * 3}
EDGES = {"shortest_edge": 96, "longest_edge": 160}


def detectors():
    """By the name of its folder, each one's config and processor."""
    last, three = (tf.ResNetConfig(**RESNET, out_indices=stages) for stages in ([4], [2, 3, 4]))
    stretching = tf.RTDetrImageProcessorPil(size={"height": 96, "width": 128})
    return {
        "detr": (tf.DetrConfig(backbone_config=last, **DETR), tf.DetrImageProcessorPil(size=EDGES)),
        "conditional-detr": (
            tf.ConditionalDetrConfig(backbone_config=last, **DETR),
            tf.ConditionalDetrImageProcessorPil(size=EDGES),
        ),
        "deformable-detr": (
            tf.DeformableDetrConfig(backbone_config=three, **DETR),
            tf.DeformableDetrImageProcessorPil(size=EDGES),
        ),
        "padded-detr": (
            tf.DetrConfig(backbone_config=last, **DETR),
            tf.DetrImageProcessorPil(size={"max_height": 96, "max_width": 128}, pad_size={"height": 96, "width": 128}),
        ),
        "yolos": (
            tf.YolosConfig(**VIT, **LABELS, image_size=[64, 96], num_detection_tokens=30),
            tf.YolosImageProcessorPil(size=EDGES),
        ),
        "rt-detr": (tf.RTDetrConfig(backbone_config=three, **RT_DETR), stretching),
        "rt-detr-v2": (tf.RTDetrV2Config(backbone_config=three, **RT_DETR), stretching),
        "d-fine": (tf.DFineConfig(backbone_config=three, **RT_DETR), stretching),
    }


def seeded(make):
    """Every weight is random, and large enough that the input reaches the output, so that no two boxes tie."""
    torch.manual_seed(0)
    model = make().eval()
    for name, values in model.state_dict().items():
        if values.is_floating_point() and values.ndim > 1:
            is_table = "token" in name or "position" in name
            values.normal_(0, 1 if is_table else ((2.5 if values.ndim == 4 else 1) / values[0].numel()) ** 0.5)
        elif name.endswith(("weight", "bias")):
            values.normal_(float(name.endswith("weight")), 0.05)
    return model


def write_detections():
    """Made-up outputs of a network, and what each family's processor makes of them in a photo of 97 x 64."""
    draw, answers = np.random.default_rng(0), {}
    arrays = {"logits": draw.normal(0, 2, (1, 30, 4)), "pred_boxes": draw.uniform(0, 1, (1, 30, 4))}
    arrays = {name: array.astype(np.float32) for name, array in arrays.items()}
    outputs = tf.utils.ModelOutput({name: torch.tensor(array) for name, array in arrays.items()})
    for name in ("Detr", "Yolos", "ConditionalDetr", "DeformableDetr", "RTDetr"):
        processor = getattr(tf, f"{name}ImageProcessorPil")()
        (found,) = processor.post_process_object_detection(outputs, 0.05, torch.tensor([[64, 97]]))
        rows = zip(found["scores"].tolist(), found["labels"].tolist(), found["boxes"].int().tolist(), strict=True)
        answers[name] = [[round(score, 6), label, *box] for score, label, box in sorted(rows, reverse=True)]
    np.savez(REFERENCES / "detections.npz", **arrays)
    (REFERENCES / "detections.json").write_text(json.dumps(answers, separators=",:").replace('],"', '],\n"') + "\n")


def write_timm_digests():
    digests = {}
    for name, settings in TIMM.items():
        transform = timm.data.create_transform(**timm.data.resolve_data_config(pretrained_cfg=settings))
        digests[name] = [digest(transform(image)[None].numpy()) for image in images()]
    (REFERENCES / "timm.json").write_text(json.dumps(digests, indent=1) + "\n")


if __name__ == "__main__":
    write_detections()
    write_timm_digests()
