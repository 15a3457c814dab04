"""BERT, which the other architectures with a LayerNorm after each residual sum vary."""

from typing import NamedTuple

from bytemill.conversion.architectures.encoder import Encoder, MaskedHead, head_size
from bytemill.conversion.building.builder import Builder, activation_in
from bytemill.conversion.sources.config import Config
from bytemill.conversion.sources.weights import Weights


class SettingNames(NamedTuple):
    """The keys in config.json."""

    width: str = "hidden_size"
    inner_width: str = "intermediate_size"
    layers: str = "num_hidden_layers"
    heads: str = "num_attention_heads"
    activation: str = "hidden_act"


class LayerNames(NamedTuple):
    """The modules of one layer."""

    layers: str = "encoder.layer"
    qkv: tuple[str, ...] = ("attention.self.query", "attention.self.key", "attention.self.value")
    attention_output: str = "attention.output.dense"
    attention_norm: str = "attention.output.LayerNorm"
    expand: str = "intermediate.dense"
    contract: str = "output.dense"
    output_norm: str = "output.LayerNorm"


class MaskedNames(NamedTuple):
    """The modules of the masked language model's head, and its activation unless that is the layers' own."""

    dense: str = "cls.predictions.transform.dense"
    norm: str = "cls.predictions.transform.LayerNorm"
    decoder: str = "cls.predictions.decoder"
    activation: str = ""


class Bert(Encoder):
    settings = SettingNames()
    modules = LayerNames()
    masked = MaskedNames()

    def __init__(self, config: Config) -> None:
        keys = self.settings
        config.require({"position_embedding_type": "absolute"})
        self.vocabulary_size = config.count("vocab_size")
        self.width = config.count(keys.width, 768)
        self.inner_width = config.count(keys.inner_width, 3072)
        self.layer_count = config.count(keys.layers)
        self.heads = config.count(keys.heads, 12)
        self.head_size = head_size(config, keys.heads, self.width, self.heads)
        self.activation = activation_in(config, keys.activation)
        self.epsilon = config.number("layer_norm_eps", 1e-12)
        self.position_rows = self.max_positions = config.count("max_position_embeddings", 512)
        self.type_count = config.count("type_vocab_size", 2)

    def count_positions_after(self, padding_id: int) -> None:
        self.padding_position = padding_id
        self.max_positions = self.position_rows - padding_id - 1

    def embed(self, graph: Builder, body: Weights) -> str:
        x = graph.word_lookup(body / self.word_table, self.vocabulary_size, self.width)
        positions, types = body / "embeddings.position_embeddings", body / "embeddings.token_type_embeddings"
        rows = self.position_rows - self.max_positions + self.max_tokens
        position_table = positions.read("weight", (self.position_rows, self.width), slice(rows))
        if self.type_count:
            type_table = types.read("weight", (self.type_count, self.width))
            if self.takes_types:
                x = graph.node("Add", x, graph.lookup(types.name, type_table, "types"))
            else:  # every token is of type 0, so one lookup does for two
                position_table = position_table + type_table[0]
        x = graph.node("Add", x, graph.lookup(positions.name, position_table, "positions"))
        return graph.layer_norm(x, body / "embeddings.LayerNorm", self.width, self.epsilon)

    def layer(self, graph: Builder, body: Weights, x: str, index: int) -> str:
        names, width = self.modules, self.width
        layer = body / f"{names.layers}.{index}"
        y = graph.linear(x, [layer / name for name in names.qkv], width, width)
        y = graph.attention(y, self.heads, self.head_size, bias=self.position_bias(graph, body))
        y = graph.linear(y, [layer / names.attention_output], width, width)
        x = graph.layer_norm(graph.node("Add", y, x), layer / names.attention_norm, width, self.epsilon)
        y = graph.activation(graph.linear(x, [layer / names.expand], width, self.inner_width), self.activation)
        y = graph.linear(y, [layer / names.contract], self.inner_width, width)
        return graph.layer_norm(graph.node("Add", y, x), layer / names.output_norm, width, self.epsilon)

    def position_bias(self, graph: Builder, body: Weights) -> str:
        """The table that attention adds to its scores, if there is one."""
        return ""

    def classify(self, graph: Builder, body: Weights, root: Weights, x: str, labels: int) -> str:
        return self.first_token_head(graph, x, body / "pooler.dense", "tanh", root / "classifier", labels)

    def masked_head(self, graph: Builder, root: Weights, x: str) -> MaskedHead:
        names, width = self.masked, self.width
        x = graph.activation(graph.linear(x, [root / names.dense], width, width), names.activation or self.activation)
        return MaskedHead(graph.layer_norm(x, root / names.norm, width, self.epsilon), width, names.decoder)

    def first_token_head(
        self, graph: Builder, x: str, hidden: Weights, activation: str, output: Weights, labels: int
    ) -> str:
        x = graph.head_linear(graph.pool(x, "cls"), hidden, self.width, self.width)
        return graph.head_linear(graph.activation(x, activation), output, self.width, labels)
