"""Which of a caller's own labels suit each text, by asking a classifier whether the text entails each of them."""

from collections.abc import Sequence

import numpy as np
from pydantic import Field

from bytemill.errors import BadField, TextLimit
from bytemill.inputs.text import Items
from bytemill.tasks.inputs import are_texts, nested_as, texts_in
from bytemill.tasks.scores import best_first, softmax
from bytemill.tasks.task import ENTRY_BYTES, Names, Positive, Request, Task, TextOptions, shown
from bytemill.tensors import Tensors

Ranked = list[dict[str, object]]

# The pairs are listed before a server's own limit on texts is checked.
_MOST_PAIRS, _MOST_TEMPLATE_CHARACTERS = 2**20, 1000


class Options(TextOptions):
    candidate_labels: Names = Field([], description="The labels to choose from.")
    hypothesis_template: str = Field(
        "This example is {}.", max_length=_MOST_TEMPLATE_CHARACTERS, description="A label takes the place of its {}."
    )
    multi_label: bool = Field(False, description="Score each label by itself, so that several can hold.")
    top_k: Positive | None = Field(None, description="Give only this many of the best.")


def entailment_in(labels: Sequence[str]) -> int | None:
    return next((at for at, label in enumerate(labels) if label.lower().startswith("entail")), None)


class ZeroShotClassification(Task[Options, list[Ranked]]):
    """The answer is one list of labels for one text, the best first, and a list of those for a list of texts."""

    name, noun, kinds, options_type = "zero-shot-classification", "a classifier", ("classifier",), Options
    suits, answer = staticmethod(are_texts), staticmethod(nested_as)

    def __init__(self, entailment: int) -> None:
        self._entailment = entailment
        self._contradiction = 0 if entailment else -1  # as transformers takes it, whatever its name

    def prepare(self, inputs: object, options: Options) -> Request[list[Ranked]]:
        texts, template = texts_in("inputs", inputs, allow_blank=True), options.hypothesis_template
        if not (labels := options.candidate_labels):
            raise BadField("candidate_labels", f"{self.name} needs candidate_labels, a list of at least one label")
        if template.count("{}") != 1:
            raise BadField("hypothesis_template", f"hypothesis_template is {shown(template)}; it must hold {{}} once")
        if (count := len(texts) * len(labels)) > _MOST_PAIRS:
            raise TextLimit(f"the request has {count:,} pairs of a text and a label; send fewer")

        def finish(outputs: Tensors) -> list[Ranked]:
            logits = outputs["logits"].reshape(len(texts), len(labels), -1)
            merits = logits[..., self._entailment]
            if options.multi_label or len(labels) == 1:
                scores = softmax(logits[..., [self._contradiction, self._entailment]])[..., 1]
                merits = merits.astype(np.float64) - logits[..., self._contradiction]
            else:
                scores = softmax(merits)
            rows = zip(best_first(merits, options.top_k).tolist(), scores.tolist(), strict=True)
            return [[{"label": labels[at], "score": row[at]} for at in order] for order, row in rows]

        hypotheses = [template.replace("{}", label) for label in labels]
        pairs = Items((text, hypothesis) for text in texts for hypothesis in hypotheses)
        size = count * ENTRY_BYTES + len(texts) * sum(map(len, labels))
        return Request({"text": pairs}, options.for_run()._replace(hypotheses=len(labels)), finish, size)
