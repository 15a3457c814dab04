"""Which kind of text model a folder holds, and whether a known architecture or an export is to compute it."""

from dataclasses import replace
from typing import NamedTuple

from bytemill.conversion.architectures import ENCODERS, TWO_TOWERS, VISION_NETWORKS
from bytemill.conversion.architectures.encoder import Encoder
from bytemill.conversion.sources.class_names import labels_in, numbered_labels
from bytemill.conversion.sources.config import Config
from bytemill.conversion.sources.decoder_folders import PRESUMED_ANSWERS, with_purpose
from bytemill.conversion.sources.exports import (
    check_can_export,
    export_files,
)
from bytemill.conversion.sources.folder import Folder, within
from bytemill.conversion.sources.model_config import UNSUPPORTED_SETTINGS, class_name, has_head_among, model_config
from bytemill.conversion.sources.preprocessing import PROCESSOR_FILE
from bytemill.conversion.sources.sentence_modules import (
    Modules,
    Splade,
    as_model2vec,
    read_modules,
)
from bytemill.conversion.sources.tokenizer_files import tokenizer_files
from bytemill.conversion.sources.weights import has_weights, weight_files
from bytemill.errors import UnsupportedModel
from bytemill.inputs.description import TextKind

_TEXT_HEADS = ("SequenceClassification", "ForTokenClassification")


class TextFolder(NamedTuple):
    """Without an `encoder`, the files in `export` stand in for it, or else PyTorch. An embedder has no `labels`.

    Static embeddings, which `modules` tells of, have no encoder of any kind.
    """

    folder: Folder
    config: Config
    kind: TextKind
    labels: list[str]
    has_head: bool
    modules: Modules
    encoder: Encoder | None
    export: list[str]
    files: list[str]

    @property
    def is_causal_decoder(self) -> bool:
        return self.encoder is not None and self.encoder.is_decoder and self.encoder.is_causal


def text_folder(folder: Folder, first: Config) -> TextFolder:
    """`first` is the config.json of its first module, which static embeddings may lack."""
    modules = read_modules(folder)
    # model2vec names its type only in models that it has distilled.
    if first.get("model_type", "model2vec" if "normalize" in first else "") == "model2vec":
        modules = as_model2vec(modules, first)
    if modules.static:
        return _static_folder(folder, first, modules)
    config = model_config(folder, modules.path)
    encoder, export = _encoder_or_export(folder, config, modules.path)
    is_language_model = False
    if encoder and encoder.is_decoder:
        modules = with_purpose(modules, folder, class_name(config), encoder.is_causal)
        is_language_model = class_name(config).endswith("ForCausalLM")
    elif modules.answers:
        raise config.unsupported("model_type", "a LogitScore module needs the weights of a supported decoder")
    # With a Pooling module, sentence-transformers loads the bare encoder, whatever head it was saved with.
    has_head = not (modules.pooling or modules.splade or is_language_model) and has_head_among(
        config, _TEXT_HEADS, "classifying texts or tokens"
    )
    if modules.answers:
        has_head, labels = True, numbered_labels(1)
    else:
        labels = labels_in(config) if has_head else _cross_encoder_labels(modules) if modules.is_cross_encoder else []
    kind: TextKind = "classifier" if labels[1:] else "reranker" if labels else "embedder"
    if has_head and class_name(config).endswith("ForTokenClassification"):
        kind = "tagger"
    weights = [name for path in modules.weight_folders for name in weight_files(folder, path)]
    weights += export or weight_files(folder, modules.path)
    files = [config.file, *modules.files, *tokenizer_files(folder, modules.path), *weights]
    model = TextFolder(folder, config, kind, labels, has_head, modules, encoder, export, files)
    return as_splade(model) if modules.splade else model


def as_embedder(model: TextFolder) -> TextFolder:
    """A language model that was only presumed to be a reranker, for one who asks for a pooling."""
    if model.modules.answers != PRESUMED_ANSWERS:
        return model
    modules = replace(model.modules, answers=(), chat=None)
    return model._replace(kind="embedder", labels=[], has_head=False, modules=modules)


def as_splade(model: TextFolder) -> TextFolder:
    """A masked language model as a sparse embedder, with SPLADE's usual pooling unless its folder names another."""
    if model.labels or model.modules.pooling or not model.encoder:
        raise UnsupportedModel("SPLADE needs a masked language model's own weights, of a supported architecture")
    modules = replace(model.modules, splade=model.modules.splade or Splade())
    return model._replace(kind="sparse embedder", has_head=True, modules=modules)


def _static_folder(folder: Folder, config: Config, modules: Modules) -> TextFolder:
    weights = [name for path in (*modules.weight_folders, modules.path) for name in weight_files(folder, path)]
    files = [*modules.files, within(modules.path, "tokenizer.json"), *weights]
    return TextFolder(folder, config, "embedder", [], False, modules, None, [], files)


def _encoder_or_export(folder: Folder, config: Config, subfolder: str) -> tuple[Encoder | None, list[str]]:
    """An export stands in for an architecture that is not implemented, or for missing weights, and nothing else.

    The model's own weights give a faster model, whose texts run together. But code that `auto_map` names is never
    run, so where that could have changed the architecture, an export knows better.
    """
    export = export_files(folder, subfolder)
    if has_weights(folder, subfolder) or not export:
        try:
            if (encoder := _encoder(config)).comes_with_code or not (export and config.values.get("auto_map")):
                return encoder, []
        except UnsupportedModel as refusal:
            if not export and folder.has(PROCESSOR_FILE):  # it takes sound, or images with its texts
                raise
            if not export:
                check_can_export(config, refusal)
    return None, export


def _encoder(config: Config) -> Encoder:
    known = ", ".join([*ENCODERS, *VISION_NETWORKS, *TWO_TOWERS])
    if "model_type" not in config:
        raise config.invalid("model_type", f"one of {known}")
    if (model_type := config.get("model_type", "")) in VISION_NETWORKS:
        raise config.unsupported("model_type", "an image model must not be among sentence-transformers modules")
    if model_type not in ENCODERS:
        remedy = f"it must be one of {known}, unless its folder has onnx/model.onnx"
        raise config.unsupported("model_type", remedy)
    config.require(
        {key: None for key in UNSUPPORTED_SETTINGS if key != "is_causal" or not ENCODERS[model_type].is_decoder}
    )
    return ENCODERS[model_type](config)


def _cross_encoder_labels(modules: Modules) -> list[str]:
    dense = [module for module in modules.after_pooling if module.kind == "Dense"]
    if not dense:
        raise UnsupportedModel("the cross-encoder has neither a classification head nor a Dense module")
    return numbered_labels(dense[-1].config.count("out_features"))
