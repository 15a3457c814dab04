"""What ties a model's two towers together. It is stored data: see docs/stored-format.md before changing it."""

from typing import Annotated, Literal

from pydantic import Field

from bytemill.inputs.description import Record

IMAGE_TOWER_OUTPUT = "embedding"  # the graph's other outputs are its text tower's


class Matching(Record):
    """An image and a text have the logit `scale * cosine + bias`. A softmax is across the texts."""

    key = "bytemill.matching"

    format: Literal[1] = 1
    scale: Annotated[float, Field(ge=0, le=1e9)]
    bias: Annotated[float, Field(ge=-1e9, le=1e9)]
    activation: Literal["softmax", "sigmoid"]
