"""A text model as its folder describes it: the front end, the description, and the network as a list of stages."""

from collections.abc import Sequence
from functools import partial
from typing import cast

import numpy as np

from bytemill.conversion.architectures import architecture_of
from bytemill.conversion.builder import Builder, Stage
from bytemill.conversion.class_names import is_multi_label, labels_in, numbered_labels
from bytemill.conversion.config import Config
from bytemill.conversion.folder import Folder
from bytemill.conversion.onnx_file import Declared
from bytemill.conversion.sentence_modules import Module, read_modules
from bytemill.conversion.tokenizer_files import read_tokenizer, tokenizer_config
from bytemill.conversion.weights import Checkpoint, Weights
from bytemill.errors import InvalidArgument, UnsupportedModel
from bytemill.inputs.description import MAX_TOKEN_LIMIT, Description, Kind, Side, TextSettings
from bytemill.inputs.text import TextFrontEnd

POOLINGS = ("mean", "cls", "max", "last")

INPUTS: Declared = {
    "ids": (np.int32, ["tokens"]),
    "positions": (np.int32, ["tokens"]),
    "types": (np.int32, ["tokens"]),
    "offsets": (np.int64, ["texts_plus_one"]),
}

# The class that a Dense module names, and what transformers calls that activation.
_DENSE_ACTIVATIONS = {
    "Identity": "linear",
    "Tanh": "tanh",
    "ReLU": "relu",
    "GELU": "gelu",
    "Sigmoid": "sigmoid",
    "SiLU": "silu",
}
_ENCODER_MODULES = ("embeddings.", "encoder.", "transformer.", "layers.", "final_norm.")
_MAX_LAYERS = 1000


class TextNetwork:
    """`stages` are the embeddings, each layer, and the head, whose result is `[texts, output_width]`."""

    def __init__(
        self, folder: Folder, max_tokens: int | None, pooling: str | None, labels: Sequence[str] | None
    ) -> None:
        self._folder = folder
        self._modules = modules = read_modules(folder)
        config, self._encoder, self._has_classifier = architecture_of(folder, modules)
        self.width = self._encoder.width
        self.vocabulary_size = self._encoder.vocabulary_size
        self.is_trained_embedder = bool(modules.pooling) and not modules.is_cross_encoder
        if self._encoder.layer_count > _MAX_LAYERS:
            raise UnsupportedModel(f"the model has {self._encoder.layer_count} layers; the limit is {_MAX_LAYERS}")
        if pooling and self._has_classifier:
            raise InvalidArgument("pooling is for embedders, and this model has a classification head")
        self._poolings = [pooling] if pooling else modules.pooling or ["mean"]
        self._after_pooling = list(modules.after_pooling)

        settings = tokenizer_config(folder, modules.path)
        text = self._text_settings(settings, max_tokens)
        self.tokenizer = read_tokenizer(folder, modules.path, config.get("model_type", ""), modules.lowercase)
        self.description = self._describe(config, text, labels)
        self._encoder.max_tokens = text.max_tokens
        names: list[str] = settings.get("model_input_names", ["token_type_ids"])
        is_typed = self._encoder.type_count > 1 and "token_type_ids" in names
        self._encoder.takes_types = is_typed and self.description.kind != "embedder"
        self.front_end = TextFrontEnd(text, self.tokenizer.encode())

        self._checkpoint = Checkpoint(folder, modules.path)
        self._prefix = self._checkpoint.prefix_of(f"{self._encoder.word_table}.weight")
        self._body = body = Weights(self._checkpoint, self._prefix)
        layers = (partial(self._layer, index) for index in range(self._encoder.layer_count))
        self.stages: list[Stage] = [lambda graph, _: self._encoder.embed(graph, body), *layers, self._head]

    def finish(self, graph: Builder, x: str) -> Declared:
        """Name the outputs of a graph that holds every stage."""
        self._checkpoint.refuse_unused(self._prefix + name for name in _ENCODER_MODULES)
        rows: tuple[type[np.generic], list[int | str]] = (np.float32, ["texts", self.output_width])
        match self.description.kind:
            case "embedder":
                graph.node("LpNormalization", graph.node("Identity", x, name="pooled"), name="normalized", axis=-1, p=2)
                return {"pooled": rows, "normalized": rows}
            case "reranker":
                graph.node("Reshape", x, graph.constant("one_axis", np.array([-1], np.int64)), name="score")
                return {"score": (np.float32, ["texts"])}
        graph.node("Identity", x, name="logits")
        return {"logits": rows}

    def _text_settings(self, tokenizer: Config, asked: int | None) -> TextSettings:
        most = min(self._encoder.max_positions, MAX_TOKEN_LIMIT)
        if most < 1:
            raise UnsupportedModel("max_position_embeddings in config.json leaves no positions after the padding id")
        if asked is not None and not 1 <= asked <= most:
            raise InvalidArgument(f"max_tokens is {asked}; it must be 1 to {most}, the positions that the model has")
        return TextSettings(
            max_tokens=asked or min(self._modules.max_tokens or tokenizer.count("model_max_length", most), most),
            truncation_side=cast(Side, tokenizer.choice("truncation_side", ("left", "right"), "right")),
            padding_position=self._encoder.padding_position,
            prompts=self._modules.prompts,
            default_prompt=self._modules.default_prompt,
        )

    def _describe(self, config: Config, text: TextSettings, given: Sequence[str] | None) -> Description:
        common = Description(kind="embedder", source=self._folder.hub_name, text=text)
        if self._has_classifier:
            labels = labels_in(config)
        else:
            self.output_width = self.width * len(self._poolings)
            for module in self._after_pooling:
                self.output_width = module.config.count("out_features", self.output_width)
            if not self._modules.is_cross_encoder:
                if given is not None:
                    raise InvalidArgument("labels are for classifiers, and this model is an embedder")
                normalize = not self._modules.pooling
                while self._after_pooling and self._after_pooling[-1].kind == "Normalize":
                    normalize = bool(self._after_pooling.pop())
                return common.model_copy(update={"pooling": "+".join(self._poolings), "normalize": normalize})
            if not self._after_pooling:
                raise UnsupportedModel("the cross-encoder has neither a classification head nor a Dense module")
            labels = numbered_labels(self.output_width)
        self.output_width = len(labels)
        if given is not None and len(given) != len(labels):
            raise InvalidArgument(f"{len(given)} labels are given, and the model has {len(labels)}")
        kind: Kind = "reranker" if len(labels) == 1 else "classifier"
        multi_label = is_multi_label(config)
        return common.model_copy(update={"kind": kind, "labels": tuple(given or labels), "multi_label": multi_label})

    def _layer(self, index: int, graph: Builder, x: str) -> str:
        return self._encoder.layer(graph, self._body, x, index)

    def _head(self, graph: Builder, x: str) -> str:
        if self._has_classifier:
            return self._encoder.classify(graph, self._body, Weights(self._checkpoint), x, self.output_width)
        pools = [graph.pool(x, mode) for mode in self._poolings]
        x, width = graph.node("Concat", *pools, axis=1) if pools[1:] else pools[0], self.width * len(pools)
        for module in self._after_pooling:
            x = self._module(graph, module, x, width)
            width = module.config.count("out_features", width)
        return x

    def _module(self, graph: Builder, module: Module, x: str, width: int) -> str:
        if module.kind == "Normalize":
            return graph.node("LpNormalization", x, axis=-1, p=2)
        weights, config = Weights(Checkpoint(self._folder, module.path)), module.config
        if module.kind == "LayerNorm":
            return graph.layer_norm(x, weights / "norm", width, 1e-5)
        function = config.get("activation_function", "torch.nn.Tanh")
        if not function.startswith("torch.nn.") or function.rpartition(".")[2] not in _DENSE_ACTIVATIONS:
            raise config.unsupported("activation_function", f"it must be one of {', '.join(_DENSE_ACTIVATIONS)}")
        outputs = config.count("out_features")
        y = graph.head_linear(x, weights / "linear", width, outputs, bias=config.get("bias", True))
        y = graph.activation(y, _DENSE_ACTIVATIONS[function.rpartition(".")[2]])
        if not config.get("use_residual", False):
            return y
        if outputs != width:
            x = graph.head_linear(x, weights / "residual", width, outputs, bias=False)
        return graph.node("Add", y, x)
