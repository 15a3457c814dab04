"""What every encoder architecture provides."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from bytemill.conversion.building.builder import Builder
from bytemill.conversion.sources.config import Config
from bytemill.conversion.sources.weights import Checkpoint, Weights
from bytemill.errors import UnsupportedModel

# An encoder and a decoder share one word table, and a file may keep it under any of its names.
TIED_WORD_TABLES = ("shared", "encoder.embed_tokens", "decoder.embed_tokens")


class MaskedHead(NamedTuple):
    """A masked language model's head, up to its last product: that product's input, its depth, and its module."""

    x: str
    width: int
    decoder: str
    has_bias: bool = True


class Encoder(ABC):
    """Its constructor reads config.json. Its methods each add one stage of the network to a graph.

    Between stages there is one tensor, `[tokens, width]`. `body` holds the encoder's weights and `root` all of them.
    """

    word_table = "embeddings.word_embeddings"
    word_tables: tuple[str, ...] = ()  # if it has several names
    spare_tensors: tuple[str, ...] = ()  # how the names start of those in the body that transformers ignores too
    comes_with_code = False  # it was published with an `auto_map`, so that code is what is described here
    is_decoder = False  # its family was trained to write text, and config.json does not say what this one is for
    is_causal = False  # no token depends on a later one
    vocabulary_size: int
    width: int
    layer_count: int
    max_positions: int
    type_count = 0
    padding_position: int | None = None  # as in TextSettings
    last_token: Literal["eos", "pad"] | None = None  # for a tower, the special token whose vector stands for the text

    # Set once the rest of the folder has been read.
    max_tokens: int
    takes_types = False

    @abstractmethod
    def __init__(self, config: Config) -> None: ...

    def fit(self, tensors: Collection[str]) -> None:
        """Where there are several spellings, take that of these tensors."""
        found = (name for name in self.word_tables if any(f".{key}".endswith(f".{name}.weight") for key in tensors))
        self.word_table = next(found, (*self.word_tables, self.word_table)[0])

    @abstractmethod
    def embed(self, graph: Builder, body: Weights) -> str:
        """From the inputs `ids`, `positions` and `types` to the first layer's input."""

    @abstractmethod
    def layer(self, graph: Builder, body: Weights, x: str, index: int) -> str: ...

    def classify(self, graph: Builder, body: Weights, root: Weights, x: str, labels: int) -> str:
        """The sequence classification head: `[texts, labels]`."""
        raise UnsupportedModel("sequence classification is not supported for this architecture")

    def tag(self, graph: Builder, root: Weights, x: str, labels: int) -> str:
        """The token classification head: `[tokens, labels]`."""
        return graph.head_linear(x, root / "classifier", self.width, labels)

    def answer(self, graph: Builder, checkpoint: Checkpoint, body: Weights, x: str, tokens: Sequence[int]) -> str:
        """A decoder's logit of the first token as the next one, less that of any second: `[texts, 1]`."""
        raise NotImplementedError

    def masked_head(self, graph: Builder, root: Weights, x: str) -> MaskedHead:
        raise UnsupportedModel("SPLADE is not supported for this architecture")


def head_size(config: Config, heads_key: str, width: int, heads: int) -> int:
    if width % heads:
        raise config.invalid(heads_key, f"a divisor of the width, {width}")
    return width // heads
