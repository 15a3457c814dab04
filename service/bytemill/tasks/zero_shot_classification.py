"""Which of a caller's own labels suit each text, by asking a classifier whether the text entails each of them."""

from collections.abc import Sequence

import numpy as np
from pydantic import Field

from bytemill.errors import BadField, TextLimit
from bytemill.inputs.description import ZERO_SHOT
from bytemill.inputs.text import Items
from bytemill.tasks.inputs import are_texts, nested_as, texts_in
from bytemill.tasks.scores import best_first, softmax
from bytemill.tasks.task import ENTRY_BYTES, Names, Positive, Request, Task, TextOptions, shown
from bytemill.tensors import Array, Tensors

Ranked = list[dict[str, object]]

# The pairs are listed before a server's own limit on texts is checked.
_MOST_PAIRS, _MOST_TEMPLATE_CHARACTERS = 2**20, 1000


class LabelOptions(TextOptions):
    """What zero-shot tasks share, of texts and of images."""

    candidate_labels: Names = Field([], description="The labels to choose from.")
    hypothesis_template: str | None = Field(
        None, max_length=_MOST_TEMPLATE_CHARACTERS, description="A label takes the place of its {}."
    )
    top_k: Positive | None = Field(None, description="Give only this many of the best.")

    def hypotheses(self, count: int, usual_template: str) -> list[str]:
        """A sentence for each label, to be held against `count` inputs."""
        template = usual_template if self.hypothesis_template is None else self.hypothesis_template
        if not self.candidate_labels:
            raise BadField("candidate_labels", "a zero-shot task needs candidate_labels, a list of at least one label")
        if template.count("{}") != 1:
            raise BadField("hypothesis_template", f"hypothesis_template is {shown(template)}; it must hold {{}} once")
        if (pairs := count * len(self.candidate_labels)) > _MOST_PAIRS:
            raise TextLimit(f"the request has {pairs:,} pairs of an input and a label; send fewer")
        return [template.replace("{}", label) for label in self.candidate_labels]

    def ranked(self, merits: Array, scores: Array) -> list[Ranked]:
        """Both are `[inputs, labels]`."""
        rows = zip(best_first(merits, self.top_k).tolist(), scores.tolist(), strict=True)
        return [[{"label": self.candidate_labels[at], "score": row[at]} for at in order] for order, row in rows]

    def result_bytes(self, count: int) -> int:
        return count * sum(ENTRY_BYTES + len(label) for label in self.candidate_labels)


class Options(LabelOptions):
    multi_label: bool = Field(False, description="Score each label by itself, so that several can hold.")


def entailment_in(labels: Sequence[str]) -> int | None:
    return next((at for at, label in enumerate(labels) if label.lower().startswith("entail")), None)


class ZeroShotClassification(Task[Options, list[Ranked]]):
    """The answer is one list of labels for one text, the best first, and a list of those for a list of texts."""

    name, noun, kinds, options_type = "zero-shot-classification", "a classifier", (ZERO_SHOT,), Options
    suits, answer = staticmethod(are_texts), staticmethod(nested_as)

    def __init__(self, entailment: int) -> None:
        self._entailment = entailment
        self._contradiction = 0 if entailment else -1  # as transformers takes it, whatever its name

    def prepare(self, inputs: object, options: Options) -> Request[list[Ranked]]:
        texts, labels = texts_in("inputs", inputs, allow_blank=True), options.candidate_labels
        hypotheses = options.hypotheses(len(texts), "This example is {}.")

        def finish(outputs: Tensors) -> list[Ranked]:
            logits = outputs["logits"].reshape(len(texts), len(labels), -1)
            merits = logits[..., self._entailment]
            if options.multi_label or len(labels) == 1:
                scores = softmax(logits[..., [self._contradiction, self._entailment]])[..., 1]
                merits = merits.astype(np.float64) - logits[..., self._contradiction]
            else:
                scores = softmax(merits)
            return options.ranked(merits, scores)

        pairs = Items((text, hypothesis) for text in texts for hypothesis in hypotheses)
        size = options.result_bytes(len(texts))
        return Request({"text": pairs}, options.for_run()._replace(hypotheses=len(labels)), finish, size)
