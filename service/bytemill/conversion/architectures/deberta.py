"""DeBERTa-v2 and v3: BERT whose queries and keys also meet vectors for the distance between two tokens."""

import math
from collections.abc import Collection

import numpy as np

from bytemill.binding.products import multiply
from bytemill.conversion.architectures.bert import Bert, LayerNames, MaskedNames
from bytemill.conversion.building.builder import Builder, activation_in
from bytemill.conversion.building.neighbours import neighbours
from bytemill.conversion.sources.config import Config
from bytemill.conversion.sources.weights import Weights
from bytemill.graph.builders.folding import MAX_GROWTH
from bytemill.tensors import Array, Shape

# The terms that positions add to a score, and what projects the vectors of each: the query's term, then the key's.
_TERMS = {"c2p": "key_proj", "p2c": "query_proj"}
_OWN_MASKED = MaskedNames(*(f"lm_predictions.lm_head.{name}" for name in ("dense", "LayerNorm", "decoder")))


class _Taps(Weights):
    """A convolution as one matrix, for the inputs of its taps side by side."""

    def __init__(self, module: Weights) -> None:
        self.name, self._module = module.name, module

    def read(self, name: str, shape: Shape, rows: slice = slice(None)) -> Array:
        if name == "bias":
            return self._module.read(name, shape)
        return self._module.read(name, (shape[0], shape[0], shape[1] // shape[0])).swapaxes(1, 2).reshape(shape)


class Deberta(Bert):
    modules = LayerNames(qkv=tuple(f"attention.self.{role}_proj" for role in ("query", "key", "value")))
    # Published checkpoints keep what only their pre-training read.
    spare_tensors = ("embeddings.position_embeddings.", "embeddings.word_embeddings._weight")

    def __init__(self, config: Config) -> None:
        super().__init__(
            config.with_defaults({"num_attention_heads": 24, "layer_norm_eps": 1e-7, "type_vocab_size": 0})
        )
        config.require({"attention_head_size": self.head_size, "conv_groups": 1})
        self.embedding_width = config.count("embedding_size", self.width)
        self.position_rows *= config.get("position_biased_input", True)
        self.pooler_activation = activation_in(config, "pooler_hidden_act")
        self.terms = _listed(config, "pos_att_type")
        if not all(term in (*_TERMS, "none") for term in self.terms):
            raise config.unsupported("pos_att_type", "each must be c2p or p2c")
        self.is_relative, self.shares_projections = (
            config.get(key, False) for key in ("relative_attention", "share_att_key")
        )
        self.has_position_norm = "layer_norm" in _listed(config, "norm_rel_ebd")
        self.reach = max(config.count("max_relative_positions", -1, least=-1), 0) or self.max_positions
        self.buckets = max(config.count("position_buckets", -1, least=-1), 0)
        if self.is_relative and self.buckets and not 1 <= self.buckets // 2 < self.reach - 1:
            raise config.invalid("position_buckets", f"at least 2, and less than twice {self.reach - 1}")
        # Loading lists two vectors for each distance either way, and makes no constant that is larger than this.
        self.max_positions = min(self.max_positions, MAX_GROWTH // (4 * self.width))
        self.taps = config.count("conv_kernel_size", 0, least=0)
        if self.taps and (self.taps % 2 == 0 or self.taps > self.max_positions):
            raise config.invalid("conv_kernel_size", "odd, and at most max_position_embeddings")
        self.convolution_activation = activation_in(config, "conv_act", "tanh")

    def fit(self, tensors: Collection[str]) -> None:
        if f"{_OWN_MASKED.dense}.weight" in tensors:
            self.masked = _OWN_MASKED

    def embed(self, graph: Builder, body: Weights) -> str:
        x = self.look_up(graph, body)
        if self.embedding_width != self.width:
            x = graph.linear(x, [body / "embeddings.embed_proj"], self.embedding_width, self.width, bias=False)
        return graph.layer_norm(x, body / self.modules.embedding_norm, self.width, self.epsilon)

    def layer(self, graph: Builder, body: Weights, x: str, index: int) -> str:
        """A convolution of the embeddings may join the first layer's output."""
        y, block, width = super().layer(graph, body, x, index), body / "encoder.conv", self.width
        if index or not self.taps:
            return y
        convolution, zero = _Taps(block / "conv"), graph.constant("zero", np.array(0, np.float32))
        convolution.read("weight", (width, self.taps * width))  # the shape is checked before anything is sized by it
        taps = graph.node(
            "Concat", *(neighbours(graph, x, tap - self.taps // 2, zero) for tap in range(self.taps)), axis=1
        )
        x = graph.activation(graph.linear(taps, [convolution], self.taps * width, width), self.convolution_activation)
        return self.sum_and_norm(graph, x, y, block / "LayerNorm")

    def attend(self, graph: Builder, body: Weights, layer: Weights, qkv: str) -> str:
        scale = 1 / math.sqrt(self.head_size * (1 + len(self.terms & _TERMS.keys())))
        vectors = self._position_vectors(graph, body / "encoder", layer / "attention.self") if self.is_relative else ""
        return graph.attention(qkv, self.heads, self.head_size, positions=vectors, scale=scale)

    def _position_vectors(self, graph: Builder, encoder: Weights, block: Weights) -> str:
        """No text changes them, so they are projected here. The file has each once; loading lists them by distance."""
        width, span = self.width, self.buckets or self.reach
        table = (encoder / "rel_embeddings").read("weight", (2 * span, width))
        if self.has_position_norm:
            gain, bias = ((encoder / "LayerNorm").read(role, (width,)) for role in ("weight", "bias"))
            centred = table - table.mean(1, np.float64, keepdims=True)
            table = centred / np.sqrt((centred * centred).mean(1, keepdims=True) + self.epsilon) * gain + bias
        rows = [self._bucket(-ahead) + span for ahead in range(1 - self.max_tokens, self.max_tokens)]
        used, places = np.unique(np.clip(rows, 0, 2 * span - 1), return_inverse=True)
        vectors = np.zeros((len(_TERMS), len(used), width), np.float32)
        for index, (term, name) in enumerate(_TERMS.items()):
            if term in self.terms:
                module = block / (name if self.shares_projections else f"pos_{name}")
                matrix, bias = module.read("weight", (width, width)), module.read("bias", (width,))
                vectors[index] = multiply(table[used].astype(np.float32), matrix, bias)
        by_distance = graph.constant("position_rows", np.stack([places, places + len(used)]).astype(np.int32))
        return graph.lookup(f"{block.name}.positions", vectors.reshape(-1, width), by_distance)

    def _bucket(self, distance: int) -> int:
        """Each distance has its own up to half the buckets. The other half grow in width, until `reach`."""
        half = self.buckets // 2
        if not half or abs(distance) <= half:
            return distance
        bucket = half + math.ceil(math.log(abs(distance) / half) / math.log((self.reach - 1) / half) * (half - 1))
        return bucket if distance > 0 else -bucket

    def classify(self, graph: Builder, body: Weights, root: Weights, x: str, labels: int) -> str:
        return self.first_token_head(
            graph, x, root / "pooler.dense", self.pooler_activation, root / "classifier", labels
        )


def _listed(config: Config, key: str) -> set[str]:
    """A list of words, or one string with bars between them."""
    value = config.values.get(key)
    words = value if isinstance(value, list) else config.get(key, "none").split("|")
    return {str(word).strip().lower() for word in words}
