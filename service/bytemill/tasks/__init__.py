"""What is asked of a model, from a caller's input to its answer: a file for each task."""

from collections.abc import Sequence
from typing import Any

from bytemill.inputs.description import Description, Scoring
from bytemill.inputs.image_settings import ImageSettings
from bytemill.inputs.labels import ClassNames, Labels
from bytemill.inputs.matching import Matching
from bytemill.inputs.tokenizer import Tokenizer
from bytemill.tasks.feature_extraction import FeatureExtraction
from bytemill.tasks.image_classification import ImageClassification
from bytemill.tasks.image_feature_extraction import ImageFeatureExtraction
from bytemill.tasks.object_detection import ObjectDetection
from bytemill.tasks.sentence_similarity import SentenceSimilarity
from bytemill.tasks.sparse_embedding import SparseEmbedding
from bytemill.tasks.task import Request, Task
from bytemill.tasks.text_classification import TextClassification
from bytemill.tasks.text_ranking import TextRanking
from bytemill.tasks.token_classification import TokenClassification
from bytemill.tasks.zero_shot_classification import ZeroShotClassification, entailment_in
from bytemill.tasks.zero_shot_image_classification import ZeroShotImageClassification
from bytemill.tensors import TensorSpec

__all__ = ["TASKS", "Request", "Task", "image_tasks", "text_tasks", "tower_tasks"]

TASKS: tuple[type[Task[Any, Any]], ...] = (
    FeatureExtraction,
    SentenceSimilarity,
    TextClassification,
    ZeroShotClassification,
    TextRanking,
    TokenClassification,
    SparseEmbedding,
    ImageClassification,
    ImageFeatureExtraction,
    ZeroShotImageClassification,
    ObjectDetection,
)


def text_tasks(description: Description, width: int, tokenizer: Tokenizer) -> list[Task[Any, Any]]:
    """What a text model can do, whose output has `width` values for each text or token."""
    if description.kind == "embedder":
        return [FeatureExtraction(width), SentenceSimilarity(width)]
    if description.kind == "classifier":
        entailment = entailment_in(description.labels)
        zero_shot = [] if entailment is None else [ZeroShotClassification(entailment)]
        return [TextClassification("logits", width, description.labels, description), *zero_shot]
    if description.kind == "tagger":
        return [TokenClassification(description.labels, tokenizer)]
    if description.kind == "sparse embedder":
        return [SparseEmbedding()]
    # A reranker is a classifier with one label, and some clients ask it as one.
    as_classifier = TextClassification("score", 1, description.labels, description)
    as_classifier.is_listed = False
    return [TextRanking(description), as_classifier]


def tower_tasks(matching: Matching, width: int) -> list[Task[Any, Any]]:
    """What a model with two towers can do beyond what its text tower can."""
    return [ImageFeatureExtraction(width, is_unit=True), ZeroShotImageClassification(matching)]


def image_tasks(
    settings: ImageSettings, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec], labels: Labels | None
) -> list[Task[Any, Any]]:
    """What an image model can do. Of several outputs that could score its classes, the first that has labels does."""
    named = labels.by_output(outputs) if labels else {}
    rows = {name: shape for name, dtype, shape in outputs if dtype.kind == "f" and set(shape[2:]) <= {1}}
    tasks: list[Task[Any, Any]] = []
    if inputs[1:]:
        return tasks
    if settings.boxes:
        return [ObjectDetection(settings, [spec.name for spec in outputs], labels.names if labels else ())]
    embedding = rows.pop("embedding", ())
    if scored := [name for name in rows if name in named or not (named or outputs[1:])]:
        name = scored[0]
        scoring = Scoring(activation="none") if name in settings.probability_outputs else labels or Scoring()
        tasks.append(ImageClassification(name, max((1, *rows[name][1:])), named.get(name, ClassNames()).names, scoring))
    if embedding[1:] and embedding[1] > 0:
        tasks.append(ImageFeatureExtraction(embedding[1]))
    return tasks
