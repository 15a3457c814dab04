"""What lies before and after a text model's encoder, as its folder describes it: the front end, and the pooling."""

from typing import NamedTuple

import numpy as np

from bytemill.conversion.building.builder import Builder
from bytemill.conversion.building.onnx_file import Declared
from bytemill.conversion.options import Options
from bytemill.conversion.sources.chat_templates import frames_of
from bytemill.conversion.sources.class_names import labelled, labels_of, scoring_in
from bytemill.conversion.sources.sentence_modules import Module
from bytemill.conversion.sources.tokenizer_files import FolderTokenizer, read_tokenizer
from bytemill.conversion.sources.weights import Checkpoint, Weights
from bytemill.conversion.text_folders import TextFolder
from bytemill.errors import InvalidArgument, UnsupportedModel
from bytemill.inputs.description import DESCRIPTION_KEY, MAX_TOKEN_LIMIT, TOKENIZER_KEY, Description, TextSettings
from bytemill.inputs.text import TOKEN_VECTORS, TextFrontEnd

INPUTS: Declared = {
    "ids": (np.int32, ["tokens"]),
    "positions": (np.int32, ["tokens"]),
    "types": (np.int32, ["tokens"]),
    "offsets": (np.int64, ["texts_plus_one"]),
    "pooled_offsets": (np.int64, ["pools_plus_one"]),
    "prompt_offsets": (np.int64, ["parts_plus_one"]),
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
    last_token: str | None = None


class TextEnds:
    """`takes_types` says whether the encoder is told which text of a pair each token belongs to."""

    def __init__(
        self,
        model: TextFolder,
        sizes: EncoderSizes,
        options: Options,
        is_pooled: bool = False,
        tokenizer: FolderTokenizer | None = None,
    ) -> None:
        """If the network `is_pooled`, it has done the work of the folder's pooling and of the modules after that."""
        folder, modules = model.folder, model.modules
        self._folder, self._modules, self._sizes = folder, modules, sizes
        self.width, self.has_head, self._is_export = sizes.width, model.has_head, bool(model.export)
        if options.pooling and model.has_head:
            raise InvalidArgument(f"pooling is for embedders, and this model is a {model.kind}")
        if options.labels and not model.labels:
            raise InvalidArgument("labels are for classifiers, and this model is an embedder")
        self._poolings = (
            [] if is_pooled else [options.pooling] if options.pooling else modules.pooling or [modules.usual_pooling]
        )
        self._after_pooling = [] if is_pooled else list(modules.after_pooling)
        self.output_width = self.width * max(len(self._poolings), 1)
        for module in self._after_pooling:
            self.output_width = module.config.count("out_features", self.output_width)
        self._is_shortened = not model.labels and 0 < modules.dimensions < self.output_width
        self.output_width = modules.dimensions if self._is_shortened else len(model.labels) or self.output_width

        tokenizer = tokenizer or read_tokenizer(folder, modules.path, model.config, modules.lowercase)
        text = self._text_settings(model, tokenizer, options.max_tokens).with_prompts(
            options.prompt or {}, options.default_prompt
        )
        self._tokenizer, self.text = tokenizer.document, text
        self.takes_types = tokenizer.sends_types and model.kind != "embedder"
        self.description = Description(kind=model.kind, source=folder.hub_name, commit=folder.commit, text=text)
        if model.kind == "tagger" and any(text.prompts.values()):
            raise InvalidArgument("a tagger takes no prompt")
        if modules.splade:
            self.output_width = model.config.count("vocab_size")
            self.description = self.description.model_copy(update={"pooling": "splade"})
            return
        if model.labels:
            scoring = scoring_in(model.config, modules.settings, len(model.labels))
            self.description = labelled(self.description, labels_of(model.labels, scoring, options.labels))
            return
        # A last Normalize is left to each request. But sentence-transformers shortens a vector after it.
        normalize = not modules.pooling and not is_pooled
        while self._after_pooling and self._after_pooling[-1].kind == "Normalize" and not self._is_shortened:
            normalize = bool(self._after_pooling.pop())
        pooling = "+".join(self._poolings) or None
        self.description = self.description.model_copy(update={"pooling": pooling, "normalize": normalize})

    def front_end(self) -> TextFrontEnd:
        return TextFrontEnd(self.text, self._tokenizer.encode())

    def metadata(self, **changes: object) -> dict[str, str]:
        return {
            DESCRIPTION_KEY: self.description.model_copy(update=changes).serialize(),
            TOKENIZER_KEY: self._tokenizer,
        }

    def pool(self, graph: Builder, x: str) -> str:
        """From `[tokens, width]` to `[texts, output_width]`. An embedder's graph gets its tokens' vectors too.

        Where one token is pooled, most of the last layer is computed for that alone. So there the tokens' vectors are
        the pool's result, and a run that wants them makes each token a sequence. An export has no input for that.
        """
        is_embedder = self.description.kind == "embedder"
        if self._modules.static:
            pools = [graph.pool(x, "mean")]
        elif self.text.skips_prompt:
            x = graph.node("Identity", x, name=TOKEN_VECTORS) if is_embedder else x
            # Each text is pooled as two sequences, its prompt and the rest, of which the second is kept.
            bounds = [graph.constant(f"index_{at}", np.array([at], np.int64)) for at in (1, 2**62, 0, 2)]
            pools = [graph.node("Slice", graph.pool(x, mode, "prompt_offsets"), *bounds) for mode in self._poolings]
        elif self._poolings not in (["cls"], ["last"]):
            x = graph.node("Identity", x, name=TOKEN_VECTORS) if is_embedder and self._poolings else x
            pools = [graph.pool(x, mode) for mode in self._poolings] or [x]
        elif is_embedder and not self._is_export:
            pools = [graph.node("Identity", graph.pool(x, self._poolings[0], "pooled_offsets"), name=TOKEN_VECTORS)]
        else:
            pools = [graph.pool(x, self._poolings[0])]
        x, width = graph.node("Concat", *pools, axis=1) if pools[1:] else pools[0], self.width * len(pools)
        for module in self._after_pooling:
            x = self._module(graph, module, x, width)
            width = module.config.count("out_features", width)
        if not self._is_shortened:
            return x
        return graph.node("Gather", x, graph.constant("kept", np.arange(self.output_width, dtype=np.int64)), axis=1)

    def name_outputs(self, graph: Builder, x: str) -> Declared:
        rows: tuple[type[np.generic], list[int | str]] = (np.float32, ["texts", self.output_width])
        match self.description.kind:
            case "embedder":
                graph.node("LpNormalization", graph.node("Identity", x, name="pooled"), name="normalized", axis=-1, p=2)
                has_tokens = any(TOKEN_VECTORS in node.outputs for node in graph.nodes)
                tokens: Declared = {TOKEN_VECTORS: (np.float32, ["vectors", self.width])} if has_tokens else {}
                return {"pooled": rows, "normalized": rows, **tokens}
            case "sparse embedder":
                return {graph.node("Identity", x, name="weights"): rows}
            case "tagger":
                rows = np.float32, ["tokens", self.output_width]
            case "reranker":
                graph.node("Reshape", x, graph.constant("one_axis", np.array([-1], np.int64)), name="score")
                return {"score": (np.float32, ["texts"])}
        graph.node("Identity", x, name="logits")
        return {"logits": rows}

    def _text_settings(self, model: TextFolder, tokenizer: FolderTokenizer, asked: int | None) -> TextSettings:
        most = min(self._sizes.max_positions, MAX_TOKEN_LIMIT)
        if most < 1:
            raise UnsupportedModel("max_position_embeddings in config.json leaves no positions after the padding id")
        if asked is not None and not 1 <= asked <= most:
            raise InvalidArgument(f"max_tokens is {asked}; it must be 1 to {most}, the positions that the model has")
        chat, takes_pairs = self._modules.chat, bool(model.labels)
        frame, prompted_frame = frames_of(chat, takes_pairs) if chat else (None, None)
        reads_last = model.is_causal_decoder and model.has_head and model.kind != "tagger"
        drops_padding = reads_last and not self._modules.answers and "pad_token_id" in model.config
        if (last := self._sizes.last_token) and last not in tokenizer.special_ids:
            raise UnsupportedModel(f"the model's tokenizer names no {last}_token, which this architecture needs")
        if last == "pad" and asked not in (None, most):
            raise InvalidArgument(f"max_tokens is {asked}, and this model was trained on texts padded to {most}")
        leaves_prompt_out = not self._modules.include_prompt and self._poolings != ["last"]
        can_skip = not (self._is_export or chat)
        return TextSettings(
            end_id=tokenizer.special_ids["eos"] if last == "eos" else None,
            padding_id=tokenizer.special_ids["pad"] if last == "pad" else None,
            frame=frame,
            prompted_frame=prompted_frame,
            dropped_end=model.config.count("pad_token_id", least=-1) % 2**31 if drops_padding else None,
            max_tokens=asked or min(self._modules.max_tokens or tokenizer.max_tokens or most, most),
            truncation_side=tokenizer.truncation_side,
            padding_position=self._sizes.padding_position,
            prompts=self._modules.prompts,
            default_prompt=self._modules.default_prompt,
            skips_prompt=True if leaves_prompt_out and can_skip else None,
            include_prompt=False if leaves_prompt_out and not can_skip else None,
        )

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
