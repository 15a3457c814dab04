"""SigLIP, and SigLIP 2 at a fixed size: CLIP's layers, with no class token, no causal mask, and padded texts."""

import math

import numpy as np

from bytemill.conversion.architectures.clip import ClipText, names_in, tower_config, unit
from bytemill.conversion.architectures.vit import BASE_SIZE, Vit, first_token
from bytemill.conversion.building.builder import Builder
from bytemill.conversion.sources.config import Config
from bytemill.conversion.sources.weights import Weights
from bytemill.tasks.scores import dot_products

_USUAL = {"hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6}


class SiglipVision(Vit):
    processor = "siglip"
    first_weight = "vision_model.embeddings.patch_embedding.weight"
    modules = ("vision_model.",)

    def __init__(self, config: Config) -> None:
        own = tower_config(config, "vision").with_defaults(_USUAL)
        own.require({"vision_use_head": True})
        super().__init__(own, names_in("vision_model"))

    def embed(self, graph: Builder, body: Weights, x: str) -> str:
        module = body / "vision_model.embeddings"
        positions = module.read("position_embedding.weight", (math.prod(self.grid), self.width))
        return self.tokens(graph, x, module / "patch_embedding", positions, None)

    def pool(self, body: Weights, graph: Builder, x: str) -> str:
        """One learned probe attends to the patches, so its query is a constant."""
        head, width = body / "vision_model.head", self.width
        projection = (head / "attention").starting_with("in_proj_")
        weight, bias = projection.read("weight", (3 * width, width))[:width], projection.read("bias", (3 * width,))
        query = dot_products(weight, head.read("probe", (1, 1, width))) + bias[:width]
        x = self.layers.norm(graph, x, body / "vision_model.post_layernorm")
        _, keys, values = graph.split(graph.linear(x, [projection], width, 3 * width), 3)
        x = self.attention(graph, graph.constant(f"{head.name}.query", query[None].astype(np.float32)), keys, values)
        x = graph.linear(first_token(graph, x), [head / "attention.out_proj"], width, width)
        y = self.layers.feed_forward(graph, self.layers.norm(graph, x, head / "layernorm"), head)
        return unit(graph, graph.node("Add", y, x))


class SiglipText(ClipText):
    """Its last token is padding, as it was in training."""

    defaults = BASE_SIZE | _USUAL | {"vocab_size": 32000, "max_position_embeddings": 64}
    is_causal, projection, has_projection_bias = False, "text_model.head", True
    last_token = "pad"

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.width = tower_config(config, "text").count("projection_size", self.layers.width)
