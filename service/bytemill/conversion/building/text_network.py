"""A text model of a known architecture: the two ends that its folder describes, and the network as a list of stages."""

from functools import partial

from bytemill.conversion.building.builder import Builder, Stage
from bytemill.conversion.building.onnx_file import Declared
from bytemill.conversion.building.text_ends import EncoderSizes, TextEnds
from bytemill.conversion.options import Options
from bytemill.conversion.recognition import TextFolder
from bytemill.conversion.sources.weights import Checkpoint, Weights
from bytemill.errors import UnsupportedModel

_ENCODER_MODULES = ("embeddings.", "encoder.", "transformer.", "layers.", "final_norm.")
_MAX_LAYERS = 1000


class TextNetwork(TextEnds):
    """`stages` are the embeddings, each layer, and the head, whose result is `[texts, output_width]`."""

    def __init__(self, model: TextFolder, options: Options) -> None:
        folder, modules, encoder = model.folder, model.modules, model.encoder
        assert encoder
        if encoder.layer_count > _MAX_LAYERS:
            raise UnsupportedModel(f"the model has {encoder.layer_count} layers; the limit is {_MAX_LAYERS}")
        sizes = EncoderSizes(encoder.width, encoder.max_positions, encoder.padding_position)
        super().__init__(model, sizes, options)
        self._encoder, self.vocabulary_size = encoder, encoder.vocabulary_size
        self.is_trained_embedder = bool(modules.pooling) and not modules.is_cross_encoder
        encoder.max_tokens = self.front_end.settings.max_tokens
        encoder.takes_types = self.takes_types and encoder.type_count > 1

        self._checkpoint = Checkpoint(folder, modules.path)
        self._prefix = self._checkpoint.prefix_of(f"{self._encoder.word_table}.weight")
        self._body = body = Weights(self._checkpoint, self._prefix)
        layers = (partial(self._layer, index) for index in range(self._encoder.layer_count))
        self.stages: list[Stage] = [lambda graph, _: self._encoder.embed(graph, body), *layers, self._head]

    def finish(self, graph: Builder, x: str) -> Declared:
        """Name the outputs of a graph that holds every stage."""
        self._checkpoint.refuse_unused(self._prefix + name for name in _ENCODER_MODULES)
        return self.name_outputs(graph, x)

    def _layer(self, index: int, graph: Builder, x: str) -> str:
        return self._encoder.layer(graph, self._body, x, index)

    def _head(self, graph: Builder, x: str) -> str:
        if self.has_head:
            return self._encoder.classify(graph, self._body, Weights(self._checkpoint), x, self.output_width)
        return self.pool(graph, x)
