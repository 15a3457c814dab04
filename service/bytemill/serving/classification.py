"""The `classification` output parameter: an output's k largest values, as text."""

import math

import numpy as np

from bytemill.errors import LimitExceeded
from bytemill.inputs.labels import ClassNames
from bytemill.tensors import Array

SORT_BYTES = 16  # of memory for each element, while classifying
_MAX_CLASSES_IN_REPLY = 2**18


def top_classes(scores: Array, count: int, labels: ClassNames, batched: bool | None = None) -> Array:
    """`value:index`, or `value:index:label`, for the best `count` of each row, or of a tensor with no batch axis.

    `batched` says whether axis 0 is a batch. By default it is, in a tensor with several axes.
    Equal values come in the order of their indices, and NaN comes last.
    """
    batch = scores.shape[:1] if (scores.ndim > 1 if batched is None else batched) else ()
    rows = scores.reshape(math.prod(batch), math.prod(scores.shape[len(batch) :]))
    count = min(count, rows.shape[1])
    if len(rows) * count > _MAX_CLASSES_IN_REPLY:
        raise LimitExceeded(f"classification would list more than {_MAX_CLASSES_IN_REPLY} classes; ask for fewer")
    if not count:
        return np.empty((*batch, 0), object)
    # The complement reverses the integers' order without overflow.
    indices = np.argsort(-rows if rows.dtype.kind == "f" else ~rows, axis=1, kind="stable")[:, :count]
    values = np.take_along_axis(rows, indices, axis=1)
    texts = [
        f"{value!s}:{index}" if (label := labels.at(index)) is None else f"{value!s}:{index}:{label}"
        for value, index in zip(values.ravel(), indices.ravel().tolist(), strict=True)
    ]
    return np.array([text.encode() for text in texts], object).reshape(*batch, count)
