"""BART: an encoder like BERT's, and a decoder that reads the same text one token late and attends to the encoder's.

Between stages, the encoder's rows and the decoder's lie side by side. The last layer gives the decoder's alone.
"""

import math

import numpy as np

from bytemill.conversion.architectures.bert import Bert, LayerNames, SettingNames
from bytemill.conversion.architectures.encoder import TIED_WORD_TABLES, Encoder
from bytemill.conversion.building.builder import Builder
from bytemill.conversion.building.neighbours import neighbours
from bytemill.conversion.sources.config import Config
from bytemill.conversion.sources.weights import Weights

_SKIPPED_POSITIONS = 2


class _Stack(Bert):
    """The layers of one `side`: the encoder or the decoder."""

    def __init__(self, config: Config, side: str) -> None:
        self.side = side
        self.settings = SettingNames(
            "d_model", f"{side}_ffn_dim", f"{side}_layers", f"{side}_attention_heads", "activation_function"
        )
        self.modules = LayerNames(
            layers=f"{side}.layers",
            qkv=("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
            attention_output="self_attn.out_proj",
            attention_norm="self_attn_layer_norm",
            expand=("fc1",),
            contract="fc2",
            output_norm="final_layer_norm",
        )
        super().__init__(config.with_defaults({self.settings.heads: 16, "max_position_embeddings": 1024}))
        self.epsilon = 1e-5

    def attend(self, graph: Builder, body: Weights, layer: Weights, qkv: str) -> str:
        return graph.attention(qkv, self.heads, self.head_size, causal=int(self.side == "decoder"))

    def cross_attention(self, graph: Builder, layer: Weights, x: str, encoded: str) -> str:
        """Both sides have a row for each token, so this is ordinary attention, with its keys from elsewhere."""
        block, width = layer / "encoder_attn", self.width
        queries = graph.linear(x, [block / "q_proj"], width, width)
        others = graph.linear(encoded, [block / "k_proj", block / "v_proj"], width, width)
        y = graph.attention(graph.node("Concat", queries, others, axis=1), self.heads, self.head_size)
        y = graph.linear(y, [block / "out_proj"], width, width)
        return self.sum_and_norm(graph, y, x, layer / "encoder_attn_layer_norm")


class Bart(Encoder):
    word_tables = TIED_WORD_TABLES
    spare_tensors = ("encoder.embed_tokens.", "encoder.version")

    def __init__(self, config: Config) -> None:
        config.require({"tie_word_embeddings": True})
        self.encoder, self.decoder = _Stack(config, "encoder"), _Stack(config, "decoder")
        self.vocabulary_size, self.width = self.encoder.vocabulary_size, self.encoder.width
        self.max_positions = self.encoder.max_positions
        self.layer_count = self.encoder.layer_count + self.decoder.layer_count
        self.word_scale = math.sqrt(self.width) if config.get("scale_embedding", False) else 1
        self.start_id = config.count("decoder_start_token_id", 2, least=0)
        if self.start_id >= self.vocabulary_size:
            raise config.invalid("decoder_start_token_id", "below vocab_size")

    def embed(self, graph: Builder, body: Weights) -> str:
        table, shape = body / self.word_table, (self.vocabulary_size, self.width)
        words = graph.word_lookup(table, *shape)
        start = graph.constant("start_token", table.read("weight", shape, slice(self.start_id, self.start_id + 1)))
        sides = {"encoder": words, "decoder": neighbours(graph, words, -1, start)}
        return graph.node("Concat", *(self._placed(graph, body / side, x) for side, x in sides.items()), axis=1)

    def _placed(self, graph: Builder, side: Weights, x: str) -> str:
        if self.word_scale != 1:
            x = graph.node("Mul", x, graph.constant("word_scale", np.array(self.word_scale, np.float32)))
        positions, rows = side / "embed_positions", slice(_SKIPPED_POSITIONS, _SKIPPED_POSITIONS + self.max_tokens)
        table = positions.read("weight", (_SKIPPED_POSITIONS + self.max_positions, self.width), rows)
        y = graph.lookup(positions.name, table, "positions")
        return self.encoder.sum_and_norm(graph, x, y, side / "layernorm_embedding")

    def layer(self, graph: Builder, body: Weights, x: str, index: int) -> str:
        encoded, x = graph.split(x, 2)
        if index < self.encoder.layer_count:
            return graph.node("Concat", self.encoder.layer(graph, body, encoded, index), x, axis=1)
        layer = body / f"decoder.layers.{index - self.encoder.layer_count}"
        x = self.decoder.cross_attention(graph, layer, self.decoder.self_attention(graph, body, layer, x), encoded)
        x = self.decoder.feed_forward(graph, layer, x)
        return x if index == self.layer_count - 1 else graph.node("Concat", encoded, x, axis=1)

    def classify(self, graph: Builder, body: Weights, root: Weights, x: str, labels: int) -> str:
        """transformers reads the last end token, which the tokenizer puts last."""
        head = root / "classification_head"
        x = graph.activation(graph.head_linear(graph.pool(x, "last"), head / "dense", self.width, self.width), "tanh")
        return graph.head_linear(x, head / "out_proj", self.width, labels)
