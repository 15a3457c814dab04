"""What a request may say about how its texts are read, and about the vectors that they give."""

from typing import Literal, NamedTuple

Side = Literal["left", "right"]


class RunOptions(NamedTuple):
    """None leaves the choice to the model, or for `truncate` to whoever loaded it."""

    truncate: bool | None = None
    truncation_side: Side | None = None
    prompt_name: str | None = None
    max_text_tokens: int | None = None  # a limit on each text, or on the second of each pair
    normalize: bool | None = None
    dimensions: int | None = None
    by_token: bool = False  # an embedder gives each token's vector, and a tagger each window by itself
    stride: int | None = None  # the tokens that a tagger's windows share
    hypotheses: int = 0  # each text comes in this many pairs, whose second parts are kept whole
    seed: int = 0  # for the random operators of a model that takes tensors


DEFAULT_OPTIONS = RunOptions()
