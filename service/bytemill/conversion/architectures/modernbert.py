"""ModernBERT: a LayerNorm before each block, rotary positions, a gated feed-forward block, and local attention."""

from bytemill.conversion.architectures.encoder import Encoder, MaskedHead, head_size
from bytemill.conversion.architectures.layer_types import GLOBAL, LOCAL, layer_types
from bytemill.conversion.building.builder import Builder, activation_in
from bytemill.conversion.building.rotary import rotary_in
from bytemill.conversion.sources.config import Config
from bytemill.conversion.sources.weights import Weights


class ModernBert(Encoder):
    word_table = "embeddings.tok_embeddings"

    def __init__(self, config: Config) -> None:
        self.vocabulary_size = config.count("vocab_size")
        self.width = config.count("hidden_size", 768)
        self.inner_width = config.count("intermediate_size", 1152)
        self.layer_count = config.count("num_hidden_layers")
        self.max_positions = config.count("max_position_embeddings", 8192)
        self.heads = config.count("num_attention_heads", 12)
        self.head_size = head_size(config, "num_attention_heads", self.width, self.heads)
        config.require({"head_dim": self.head_size})
        self.activation = activation_in(config, "hidden_activation")
        self.epsilon = config.number("norm_eps", 1e-5)
        self.has_bias = {part: config.get(f"{part}_bias", False) for part in ("norm", "attention", "mlp", "classifier")}
        self.window = min(config.count("local_attention", 128) // 2, self.max_positions)
        self.global_every = config.count("global_attn_every_n_layers", 3)
        self.layer_types = layer_types(config, self.layer_count)
        config.section("rope_parameters").refuse_others([GLOBAL, LOCAL])
        bases = {
            GLOBAL: config.number("global_rope_theta", 160_000),
            LOCAL: config.number("local_rope_theta", 10_000),
        }
        self.rotaries = {kind: rotary_in(config, self.head_size, base, layer_type=kind) for kind, base in bases.items()}
        self.classifier_pooling = config.choice("classifier_pooling", ("cls", "mean"), "cls")
        self.has_bias["decoder"] = config.get("decoder_bias", True)
        self.classifier_activation = activation_in(config, "classifier_activation")

    def embed(self, graph: Builder, body: Weights) -> str:
        x = graph.word_lookup(body / self.word_table, self.vocabulary_size, self.width)
        return self._norm(graph, x, body / "embeddings.norm")

    def layer(self, graph: Builder, body: Weights, x: str, index: int) -> str:
        layer, width = body / f"layers.{index}", self.width
        kind = self.layer_types[index] if self.layer_types else LOCAL if index % self.global_every else GLOBAL
        y = self._norm(graph, x, layer / "attn_norm") if index else x
        y = graph.linear(y, [layer / "attn.Wqkv"], width, 3 * width, bias=self.has_bias["attention"])
        window = self.window if kind == LOCAL else -1
        rotary = graph.rotary(self.rotaries[kind], self.max_tokens, f"rotary.{kind}")
        y = graph.attention(y, self.heads, self.head_size, rotary=rotary, window=window)
        x = graph.node("Add", graph.linear(y, [layer / "attn.Wo"], width, width, bias=self.has_bias["attention"]), x)
        y = self._norm(graph, x, layer / "mlp_norm")
        y = graph.linear(y, [layer / "mlp.Wi"], width, 2 * self.inner_width, bias=self.has_bias["mlp"])
        y = graph.gate(y, self.activation)
        x = graph.node(
            "Add", graph.linear(y, [layer / "mlp.Wo"], self.inner_width, width, bias=self.has_bias["mlp"]), x
        )
        return self._norm(graph, x, body / "final_norm") if index == self.layer_count - 1 else x

    def classify(self, graph: Builder, body: Weights, root: Weights, x: str, labels: int) -> str:
        return self.tag(graph, root, graph.pool(x, self.classifier_pooling), labels)

    def tag(self, graph: Builder, root: Weights, x: str, labels: int) -> str:
        return super().tag(graph, root, self.masked_head(graph, root, x).x, labels)

    def masked_head(self, graph: Builder, root: Weights, x: str) -> MaskedHead:
        x = graph.head_linear(x, root / "head.dense", self.width, self.width, bias=self.has_bias["classifier"])
        x = self._norm(graph, graph.activation(x, self.classifier_activation), root / "head.norm")
        return MaskedHead(x, self.width, "decoder", self.has_bias["decoder"])

    def _norm(self, graph: Builder, x: str, weights: Weights) -> str:
        return graph.layer_norm(x, weights, self.width, self.epsilon, bias=self.has_bias["norm"])
