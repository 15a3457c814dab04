"""The names of a model's classes. They are stored data: see docs/stored-format.md before changing them."""

import re
from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from bytemill.inputs.description import Scoring
from bytemill.tensors import Shape, TensorSpec

_BOX_COLUMNS = (4, 5)  # the corners, and perhaps a confidence
_BOX_WORDS = re.compile("box|^dets$|coord|^loc", re.IGNORECASE)
_SCORE_WORDS = re.compile("logit|score|class|cls|prob|conf", re.IGNORECASE)


class ClassNames(NamedTuple):
    """The names for one row of an output. A detector's row has the scores of many boxes, so it `repeats` them."""

    names: Sequence[str] = ()
    repeats: bool = False

    def at(self, index: int) -> str | None:
        return self.names[index % len(self.names)] if self.repeats or index < len(self.names) else None


class Labels(Scoring):
    key = "bytemill.labels"

    format: Literal[1] = 1
    names: Annotated[tuple[str, ...], Field(min_length=1)]

    def by_output(self, outputs: Sequence[TensorSpec]) -> dict[str, ClassNames]:
        """For each output that has a score for each class, the names along that axis.

        A detector may score each box for one more class, which stands for no object.
        """
        named = {}
        for name, _, shape in outputs:
            if _may_be_boxes(name, shape, len(outputs)):
                continue
            if class_count(shape) == len(self.names):
                named[name] = ClassNames(self.names, repeats=True)
            elif len(shape) == 3 and shape[-1] == len(self.names) + 1:
                named[name] = ClassNames((*self.names, "no object"), repeats=True)
        return named


def _may_be_boxes(name: str, shape: Shape, output_count: int) -> bool:
    """With three or four classes, a detector's boxes have the shape of its scores, and only a name tells them apart."""
    if class_count(shape) not in _BOX_COLUMNS or _SCORE_WORDS.search(name):
        return False
    return bool(_BOX_WORDS.search(name)) or (len(shape) == 3 and output_count > 1)


def class_count(shape: Shape) -> int:
    """The size of the last axis, passing over those of size 1 that a global pool leaves."""
    return next((size for size in reversed(shape[1:] or shape) if size != 1), 1)
