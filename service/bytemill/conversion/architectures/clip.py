"""CLIP: a ViT and a causal text encoder, each projected into the same space."""

import math
from functools import partial
from typing import Literal

from bytemill.conversion.architectures.encoder import Encoder
from bytemill.conversion.architectures.pre_norm import Names, PreNormLayers
from bytemill.conversion.architectures.vit import BASE_SIZE, Vit, first_token
from bytemill.conversion.building.builder import Builder
from bytemill.conversion.sources.config import Config
from bytemill.conversion.sources.weights import Weights

_USUAL = {"hidden_act": "quick_gelu", "layer_norm_eps": 1e-5}
_TEXT_SIZE = {"hidden_size": 512, "intermediate_size": 2048, "num_attention_heads": 8}


def names_in(tower: str) -> Names:
    qkv = ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")
    norms = ("layer_norm1", "layer_norm2")
    return Names(f"{tower}.encoder.layers", norms, qkv, "self_attn.out_proj", "mlp.fc1", "mlp.fc2")


def tower_config(config: Config, tower: str) -> Config:
    """Published files leave out whatever has its default. Old ones have a second section, which replaces the first."""
    return config.section(f"{tower}_config_dict" if f"{tower}_config_dict" in config else f"{tower}_config")


class ClipVision(Vit):
    processor = "clip"
    first_weight = "vision_model.embeddings.patch_embedding.weight"
    modules = ("vision_model.", "visual_projection.")

    def __init__(self, config: Config) -> None:
        super().__init__(
            tower_config(config, "vision").with_defaults(_USUAL | {"patch_size": 32}), names_in("vision_model")
        )
        self.width = config.count("projection_dim", 512)

    def embed(self, graph: Builder, body: Weights, x: str) -> str:
        module, width = body / "vision_model.embeddings", self.layers.width
        positions = module.read("position_embedding.weight", (math.prod(self.grid) + 1, width))
        class_token = module.read("class_embedding", (width,))
        x = self.tokens(graph, x, module / "patch_embedding", positions, class_token, bias=False)
        return self.layers.norm(graph, x, body / "vision_model.pre_layrnorm")  # so the checkpoints spell it

    def pool(self, body: Weights, graph: Builder, x: str) -> str:
        x = self.layers.norm(graph, first_token(graph, x), body / "vision_model.post_layernorm")
        return unit(graph, graph.head_linear(x, body / "visual_projection", self.layers.width, self.width, bias=False))


class ClipText(Encoder):
    """`width` is that of its projection, which `classify` makes of a text's last token."""

    word_table = "text_model.embeddings.token_embedding"
    defaults = BASE_SIZE | _USUAL | _TEXT_SIZE | {"vocab_size": 49408, "max_position_embeddings": 77}
    is_causal, projection, has_projection_bias = True, "text_projection", False
    last_token: Literal["eos", "pad"] = "eos"

    def __init__(self, config: Config) -> None:
        own = tower_config(config, "text").with_defaults(self.defaults)
        self.layers = PreNormLayers(own, names_in("text_model"))
        self.vocabulary_size, self.max_positions = own.count("vocab_size"), own.count("max_position_embeddings")
        self.width, self.layer_count = config.count("projection_dim", 512), self.layers.count

    def embed(self, graph: Builder, body: Weights) -> str:
        module, width = body / "text_model.embeddings.position_embedding", self.layers.width
        positions = graph.lookup(module.name, module.read("weight", (self.max_positions, width)), "positions")
        return graph.node("Add", graph.word_lookup(body / self.word_table, self.vocabulary_size, width), positions)

    def layer(self, graph: Builder, body: Weights, x: str, index: int) -> str:
        layers = self.layers
        attend = partial(Builder.attention, heads=layers.heads, head_size=layers.head_size, causal=int(self.is_causal))
        return layers.layer(body, index, attend, graph, x)

    def classify(self, graph: Builder, body: Weights, root: Weights, x: str, labels: int) -> str:
        x = self.layers.norm(graph, graph.pool(x, "last"), body / "text_model.final_layer_norm")
        module = body / self.projection
        return unit(graph, graph.head_linear(x, module, self.layers.width, self.width, bias=self.has_projection_bias))


def unit(graph: Builder, x: str) -> str:
    """The length of either tower's vector means nothing, since training only ever saw their cosine."""
    return graph.node("LpNormalization", x, axis=-1, p=2)
