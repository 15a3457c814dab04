"""Rewrites the table of architectures in docs/hugging-face.md: `python -m tests.architecture_docs`."""

from pathlib import Path

from bytemill.conversion.architectures import ENCODERS, TWO_TOWERS, VISION_NETWORKS
from bytemill.conversion.architectures.encoder import Encoder
from bytemill.inputs.description import MULTIMODAL, ZERO_SHOT
from bytemill.tasks import TASKS
from tests.graph.operator_docs import with_part

PAGE = Path(__file__).parents[1] / "docs/hugging-face.md"
STATIC, OTHERS = "model2vec", "*"

# Each row's title, its model types, and the models that tests/published checks.
ROWS = {
    "BERT": ("bert", "sentence-transformers/all-MiniLM-L6-v2 cross-encoder/ms-marco-MiniLM-L6-v2 dslim/bert-base-NER"),
    "RoBERTa": ("roberta xlm-roberta camembert", "FacebookAI/roberta-base FacebookAI/xlm-roberta-base"),
    "DistilBERT": ("distilbert", "distilbert/distilbert-base-uncased-finetuned-sst-2-english"),
    "MPNet": ("mpnet", "sentence-transformers/all-mpnet-base-v2"),
    "ModernBERT": ("modernbert", "answerdotai/ModernBERT-base"),
    "ELECTRA": ("electra", ""),
    "DeBERTa-v2 and v3": ("deberta-v2", ""),
    "nomic-bert": ("nomic_bert", ""),
    "GTE": ("new gte", ""),
    "BART": ("bart", "facebook/bart-large-mnli"),
    "T5's encoder": ("t5 mt5", "google-t5/t5-small google/flan-t5-small"),
    "Llama": ("llama", "HuggingFaceTB/SmolLM2-135M-Instruct"),
    "Mistral": ("mistral", ""),
    "Qwen2 and Qwen3": ("qwen2 qwen3", ""),
    "Gemma 3": ("gemma3_text", ""),
    "Static embeddings": (STATIC, ""),
    "ResNet": ("resnet", "microsoft/resnet-50"),
    "ViT": ("vit", "google/vit-base-patch16-224"),
    "DINOv2": ("dinov2", "facebook/dinov2-small"),
    "CLIP": ("clip", ""),
    "SigLIP and SigLIP 2": ("siglip", "google/siglip-base-patch16-224 google/siglip2-base-patch16-224"),
    "[An export](#other-architectures)": (OTHERS, "Xenova/all-MiniLM-L6-v2"),
}


def _text_kinds(encoder):
    heads = {"classify": {"classifier", ZERO_SHOT, "reranker"}, "masked_head": {"sparse embedder"}}
    own = (kinds for method, kinds in heads.items() if getattr(encoder, method) is not getattr(Encoder, method))
    return {"embedder", "tagger"}.union(*own)


KINDS = {
    **{name: _text_kinds(encoder) for name, encoder in ENCODERS.items()},
    **{name: {"image classifier", "image embedder"} for name in VISION_NETWORKS},
    **{name: {MULTIMODAL} for name in TWO_TOWERS},
    STATIC: {"embedder"},
    OTHERS: {kind for task in TASKS for kind in task.kinds} - {MULTIMODAL, "sparse embedder"},
}
KINDS["bart"].remove("tagger")  # transformers has no such head for it


def with_table(page):
    listed = {name for types, _ in ROWS.values() for name in types.split()}
    assert listed == KINDS.keys(), f"ROWS needs a change for {listed ^ KINDS.keys()}"
    lines = [
        "| Architecture | `model_type` | Tasks, by the folder's head | Checked on published weights |",
        "|---|---|---|---|",
    ]
    for title, (types, checked) in ROWS.items():
        (kinds,) = {frozenset(KINDS[name]) for name in types.split()}
        names = "Any other" if types == OTHERS else ", ".join(f"`{name}`" for name in types.split())
        tasks = ", ".join(task.name for task in TASKS if kinds.intersection(task.kinds))
        lines.append(f"| {title} | {names} | {tasks} | {', '.join(checked.split()) or 'No'} |")
    return with_part(page, "architectures", "\n".join(lines))


if __name__ == "__main__":
    PAGE.write_text(with_table(PAGE.read_text()))
