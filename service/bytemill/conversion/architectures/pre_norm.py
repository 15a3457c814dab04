"""The layer of ViT, DINOv2, CLIP and SigLIP: attention and then a feed-forward block, each after a LayerNorm."""

from collections.abc import Callable
from typing import NamedTuple

from bytemill.conversion.architectures.encoder import head_size
from bytemill.conversion.building.builder import Builder, activation_in
from bytemill.conversion.sources.config import Config
from bytemill.conversion.sources.weights import Weights


class Names(NamedTuple):
    """The modules of a layer. `scales` hold a factor for each channel of the two blocks' results."""

    layers: str
    norms: tuple[str, str]
    qkv: tuple[str, str, str]
    attention_output: str
    up: str
    down: str
    scales: tuple[str, str] | None = None


class PreNormLayers:
    """`config` has the architecture's defaults filled in. If the block `is_gated`, its first half gates the second."""

    def __init__(self, config: Config, names: Names, is_gated: bool = False) -> None:
        self._names, self._is_gated = names, is_gated
        self.width = config.count("hidden_size")
        self.inner_width = config.count("intermediate_size")
        self.count = config.count("num_hidden_layers")
        self.heads = config.count("num_attention_heads")
        self.head_size = head_size(config, "num_attention_heads", self.width, self.heads)
        self.activation = activation_in(config, "hidden_act")
        self.epsilon = config.number("layer_norm_eps", 1e-12)
        self.has_qkv_bias = config.get("qkv_bias", True)

    def layer(self, body: Weights, index: int, attend: Callable[[Builder, str], str], graph: Builder, x: str) -> str:
        """`attend` is given the queries, keys and values side by side."""
        names, width = self._names, self.width
        layer = body / f"{names.layers}.{index}"

        def added(x: str, y: str, block: int) -> str:
            if names.scales:
                scale = layer / names.scales[block]
                y = graph.node("Mul", y, graph.constant(scale.name, scale.read("lambda1", (width,))))
            return graph.node("Add", y, x)

        y = self.norm(graph, x, layer / names.norms[0])
        y = attend(graph, graph.linear(y, [layer / name for name in names.qkv], width, width, bias=self.has_qkv_bias))
        x = added(x, graph.linear(y, [layer / names.attention_output], width, width), 0)
        return added(x, self.feed_forward(graph, self.norm(graph, x, layer / names.norms[1]), layer), 1)

    def norm(self, graph: Builder, x: str, module: Weights) -> str:
        return graph.layer_norm(x, module, self.width, self.epsilon)

    def feed_forward(self, graph: Builder, x: str, layer: Weights) -> str:
        y = graph.linear(x, [layer / self._names.up], self.width, self.inner_width * (1 + self._is_gated))
        y = graph.gate(y, self.activation) if self._is_gated else graph.activation(y, self.activation)
        return graph.linear(y, [layer / self._names.down], self.inner_width, self.width)
