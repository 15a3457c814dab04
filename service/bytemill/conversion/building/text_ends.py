"""What lies before and after a text model's encoder, as its folder describes it: the front end, and the pooling."""

from typing import NamedTuple

import numpy as np

from bytemill.conversion.building.builder import Builder
from bytemill.conversion.building.onnx_file import Declared
from bytemill.conversion.options import Options
from bytemill.conversion.sources.class_names import labelled, labels_in, labels_of, numbered_labels, scoring_in
from bytemill.conversion.sources.config import Config
from bytemill.conversion.sources.folder import Folder
from bytemill.conversion.sources.sentence_modules import Module, Modules
from bytemill.conversion.sources.tokenizer_files import FolderTokenizer, read_tokenizer
from bytemill.conversion.sources.weights import Checkpoint, Weights
from bytemill.errors import InvalidArgument, UnsupportedModel
from bytemill.inputs.description import MAX_TOKEN_LIMIT, Description, Kind, TextSettings
from bytemill.inputs.labels import Labels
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


class EncoderSizes(NamedTuple):
    """As the attributes of an `Encoder`."""

    width: int
    max_positions: int
    padding_position: int | None = None


class TextEnds:
    """`takes_types` says whether the encoder is told which text of a pair each token belongs to."""

    def __init__(
        self,
        folder: Folder,
        modules: Modules,
        config: Config,
        sizes: EncoderSizes,
        has_classifier: bool,
        options: Options,
    ) -> None:
        self._folder, self._modules, self._sizes = folder, modules, sizes
        self.width, self.has_classifier = sizes.width, has_classifier
        if options.pooling and has_classifier:
            raise InvalidArgument("pooling is for embedders, and this model has a classification head")
        self._poolings = [options.pooling] if options.pooling else modules.pooling or ["mean"]
        self._after_pooling = list(modules.after_pooling)

        tokenizer = read_tokenizer(folder, modules.path, config, modules.lowercase)
        self.tokenizer, text = tokenizer.document, self._text_settings(tokenizer, options.max_tokens)
        self.description = self._describe(config, text, options.labels)
        self.takes_types = tokenizer.sends_types and self.description.kind != "embedder"
        self.front_end = TextFrontEnd(text, self.tokenizer.encode())

    def pool(self, graph: Builder, x: str) -> str:
        """From `[tokens, width]` to `[texts, output_width]`."""
        pools = [graph.pool(x, mode) for mode in self._poolings]
        x, width = graph.node("Concat", *pools, axis=1) if pools[1:] else pools[0], self.width * len(pools)
        for module in self._after_pooling:
            x = self._module(graph, module, x, width)
            width = module.config.count("out_features", width)
        return x

    def name_outputs(self, graph: Builder, x: str) -> Declared:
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

    def _text_settings(self, tokenizer: FolderTokenizer, asked: int | None) -> TextSettings:
        most = min(self._sizes.max_positions, MAX_TOKEN_LIMIT)
        if most < 1:
            raise UnsupportedModel("max_position_embeddings in config.json leaves no positions after the padding id")
        if asked is not None and not 1 <= asked <= most:
            raise InvalidArgument(f"max_tokens is {asked}; it must be 1 to {most}, the positions that the model has")
        return TextSettings(
            max_tokens=asked or min(self._modules.max_tokens or tokenizer.max_tokens or most, most),
            truncation_side=tokenizer.truncation_side,
            padding_position=self._sizes.padding_position,
            prompts=self._modules.prompts,
            default_prompt=self._modules.default_prompt,
        )

    def _describe(self, config: Config, text: TextSettings, given: Labels | None) -> Description:
        common = Description(kind="embedder", source=self._folder.hub_name, text=text)
        if self.has_classifier:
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
        kind: Kind = "reranker" if len(labels) == 1 else "classifier"
        scoring = scoring_in(config, self._modules.settings, len(labels))
        return labelled(common.model_copy(update={"kind": kind}), labels_of(labels, scoring, given))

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
