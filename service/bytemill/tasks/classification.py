"""What classifying texts and classifying images share: from logits to the likeliest classes."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, Field

from bytemill.inputs.description import Activation, Scoring
from bytemill.inputs.options import RunOptions
from bytemill.tasks.scores import best_first, scores_of
from bytemill.tasks.task import ENTRY_BYTES, LabelledTask, Options, Positive, Request
from bytemill.tensors import Tensors

_SCORE_BYTES = 32  # for each class that is only scored and sorted


class ScoreOptions(BaseModel):
    top_k: Positive | None = Field(None, description="Give only this many of the best.")
    function_to_apply: Literal["sigmoid", "softmax", "none"] | None = Field(
        None, description="What turns logits into scores. By default, as the model says."
    )


class Scored(NamedTuple):
    """One class of one input. `label` is None if the model has no name for it."""

    number: int
    label: str | None
    score: float


Classes = list[list[Scored]]
"""For each input, its classes, the best first."""


class Classification(LabelledTask[Options, Classes]):
    """`output` has a value for each of `count` classes."""

    def __init__(self, output: str, count: int, labels: Sequence[str], scoring: Scoring) -> None:
        self._output, self.count, self._labels, self._scoring = output, count, labels, scoring

    def answer(self, result: Classes, inputs: object) -> list[Any]:
        return [
            [{"label": f"LABEL_{number}" if label is None else label, "score": score} for number, label, score in row]
            for row in result
        ]

    def _request(
        self, name: str, inputs: Sequence[object], options: RunOptions, top: int | None, activation: Activation | None
    ) -> Request[Classes]:
        def finish(outputs: Tensors) -> Classes:
            values = outputs[self._output].reshape(len(inputs), -1).astype(np.float32, copy=False)
            orders, labels = best_first(values, top), self._labels
            scores = np.take_along_axis(scores_of(values, self._scoring, activation), orders, axis=1)
            return [
                [Scored(at, labels[at] if at < len(labels) else None, score) for at, score in zip(*row, strict=True)]
                for row in zip(orders.tolist(), scores.tolist(), strict=True)
            ]

        row_bytes = min(top or self.count, self.count) * ENTRY_BYTES + self.count * _SCORE_BYTES
        return Request({name: inputs}, options, finish, len(inputs) * row_bytes)
