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
    """The modules of the layers. Where there are several, their outputs lie side by side."""

    embedding_norm: str = "embeddings.LayerNorm"
    layers: str = "encoder.layer"
    qkv: tuple[str, ...] = ("attention.self.query", "attention.self.key", "attention.self.value")
    attention_output: str = "attention.output.dense"
    attention_norm: str = "attention.output.LayerNorm"
    expand: tuple[str, ...] = ("intermediate.dense",)
    contract: str = "output.dense"
    output_norm: str = "output.LayerNorm"


class MaskedNames(NamedTuple):
    """The modules of the masked language model's head, and its activation unless that is the layers' own."""

    dense: str = "cls.predictions.transform.dense"
    norm: str = "cls.predictions.transform.LayerNorm"
    decoder: str = "cls.predictions.decoder"
    activation: str = ""


class Biases(NamedTuple):
    """Which of a layer's products have one."""

    attention: bool = True
    expand: bool = True
    contract: bool = True


class Bert(Encoder):
    settings = SettingNames()
    modules = LayerNames()
    masked = MaskedNames()
    biases = Biases()
    is_gated = False  # then the second half of what `expand` gives is activated, and multiplies the first
    position_kind = "absolute"

    def __init__(self, config: Config) -> None:
        keys = self.settings
        config.require({"position_embedding_type": self.position_kind})
        self.vocabulary_size = config.count("vocab_size")
        self.width = self.embedding_width = config.count(keys.width, 768)
        self.inner_width = config.count(keys.inner_width, 3072)
        self.layer_count = config.count(keys.layers)
        self.heads = config.count(keys.heads, 12)
        self.head_size = head_size(config, keys.heads, self.width, self.heads)
        self.activation = activation_in(config, keys.activation)
        self.epsilon = config.number("layer_norm_eps", 1e-12)
        self.position_rows = self.max_positions = config.count("max_position_embeddings", 512)
        self.type_count = config.count("type_vocab_size", 2, least=0)

    def count_positions_after(self, padding_id: int) -> None:
        self.padding_position = padding_id
        self.max_positions = self.position_rows - padding_id - 1

    def embed(self, graph: Builder, body: Weights) -> str:
        x = self.look_up(graph, body)
        return graph.layer_norm(x, body / self.modules.embedding_norm, self.embedding_width, self.epsilon)

    def look_up(self, graph: Builder, body: Weights) -> str:
        """The sum of the vectors for each token's word and, if the model has them, its type and position."""
        width, first_type = self.embedding_width, None
        x = graph.word_lookup(body / self.word_table, self.vocabulary_size, width)
        positions, types = body / "embeddings.position_embeddings", body / "embeddings.token_type_embeddings"
        if self.type_count:
            table = types.read("weight", (self.type_count, width))
            if self.takes_types:
                x = graph.node("Add", x, graph.lookup(types.name, table, "types"))
            else:  # every token is of type 0, so one lookup does for two
                first_type = table[0]
        if not self.position_rows:
            return x if first_type is None else graph.node("Add", x, graph.constant(types.name, first_type))
        rows = self.position_rows - self.max_positions + self.max_tokens
        table = positions.read("weight", (self.position_rows, width), slice(rows))
        table = table if first_type is None else table + first_type
        return graph.node("Add", x, graph.lookup(positions.name, table, "positions"))

    def layer(self, graph: Builder, body: Weights, x: str, index: int) -> str:
        layer = body / f"{self.modules.layers}.{index}"
        return self.feed_forward(graph, layer, self.self_attention(graph, body, layer, x))

    def self_attention(self, graph: Builder, body: Weights, layer: Weights, x: str) -> str:
        names, width, bias = self.modules, self.width, self.biases.attention
        y = graph.linear(x, [layer / name for name in names.qkv], width, 3 * width // len(names.qkv), bias=bias)
        y = graph.linear(self.attend(graph, body, layer, y), [layer / names.attention_output], width, width, bias=bias)
        return self.sum_and_norm(graph, y, x, layer / names.attention_norm)

    def attend(self, graph: Builder, body: Weights, layer: Weights, qkv: str) -> str:
        return graph.attention(qkv, self.heads, self.head_size)

    def feed_forward(self, graph: Builder, layer: Weights, x: str) -> str:
        names, width, inner = self.modules, self.width, self.inner_width
        outputs = (1 + self.is_gated) * inner // len(names.expand)
        y = graph.linear(x, [layer / name for name in names.expand], width, outputs, bias=self.biases.expand)
        y = (
            graph.gate(y, self.activation, activates_first=False)
            if self.is_gated
            else graph.activation(y, self.activation)
        )
        y = graph.linear(y, [layer / names.contract], inner, width, bias=self.biases.contract)
        return self.sum_and_norm(graph, y, x, layer / names.output_norm)

    def sum_and_norm(self, graph: Builder, y: str, x: str, norm: Weights) -> str:
        return graph.layer_norm(graph.node("Add", y, x), norm, self.width, self.epsilon)

    def classify(self, graph: Builder, body: Weights, root: Weights, x: str, labels: int) -> str:
        return self.first_token_head(graph, x, body / "pooler.dense", "tanh", root / "classifier", labels)

    def masked_head(self, graph: Builder, root: Weights, x: str) -> MaskedHead:
        names, width = self.masked, self.embedding_width
        x = graph.activation(
            graph.linear(x, [root / names.dense], self.width, width), names.activation or self.activation
        )
        return MaskedHead(graph.layer_norm(x, root / names.norm, width, self.epsilon), width, names.decoder)

    def first_token_head(
        self, graph: Builder, x: str, hidden: Weights, activation: str, output: Weights, labels: int
    ) -> str:
        x = graph.head_linear(graph.pool(x, "cls"), hidden, self.width, self.width)
        return graph.head_linear(graph.activation(x, activation), output, self.width, labels)
