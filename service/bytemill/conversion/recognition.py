"""What a Hugging Face folder holds. Downloading, converting and a server's index all go by this one reading.

It opens only the small files, so a model is refused before its weights are downloaded.
"""

from dataclasses import replace
from typing import NamedTuple

from bytemill.conversion.architectures import ENCODERS, TWO_TOWERS, VISION_NETWORKS
from bytemill.conversion.architectures.encoder import Encoder
from bytemill.conversion.architectures.llama import Llama
from bytemill.conversion.architectures.vision import VisionNetwork
from bytemill.conversion.sources.class_names import labels_in, numbered_labels
from bytemill.conversion.sources.config import Config
from bytemill.conversion.sources.decoder_folders import PRESUMED_ANSWERS, with_purpose
from bytemill.conversion.sources.exports import (
    ExportedImageFolder,
    check_can_export,
    class_name,
    export_files,
    exported_image_folder,
    takes_only_images,
)
from bytemill.conversion.sources.folder import Folder, within
from bytemill.conversion.sources.preprocessing import PROCESSOR_FILE
from bytemill.conversion.sources.sentence_modules import (
    Modules,
    Splade,
    as_model2vec,
    first_module_path,
    read_modules,
    read_tower_modules,
)
from bytemill.conversion.sources.tokenizer_files import tokenizer_files
from bytemill.conversion.sources.weights import has_weights, weight_files
from bytemill.errors import UnsupportedModel
from bytemill.inputs.description import MULTIMODAL, ImageKind, TextKind, TwoTowerKind

# How the class names of models without a head end. A masked language model's head is left out, and so is T5's decoder.
_HEADLESS = ("Model", "ForMaskedLM", "ForPreTraining", "T5ForConditionalGeneration")
_TEXT_HEADS = ("SequenceClassification", "ForTokenClassification")
# Settings that would change what any architecture computes.
_UNSUPPORTED = ("quantization_config", "pruned_heads", "is_decoder", "is_causal", "add_cross_attention")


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
    def is_causal(self) -> bool:
        """Whether no token depends on a later one."""
        return isinstance(self.encoder, Llama) and self.encoder.is_causal


class ImageFolder(NamedTuple):
    folder: Folder
    config: Config
    kind: ImageKind
    labels: list[str]
    network: VisionNetwork
    files: list[str]
    path: str = ""  # the subfolder of its weights


class TwoTowerFolder(NamedTuple):
    text: TextFolder
    image: ImageFolder
    processor: Config | None
    files: list[str]
    kind: TwoTowerKind = MULTIMODAL


def recognize(folder: Folder) -> TextFolder | ImageFolder | ExportedImageFolder | TwoTowerFolder:
    """Refuses whatever is not implemented. `files` are those that make up the model, with the large ones last."""
    top = folder.config("config.json", optional=True)
    if top.get("model_type", "") in VISION_NETWORKS:
        config = _config(folder, "")
        try:
            return _image_folder(folder, config)
        except UnsupportedModel as refusal:
            return exported_image_folder(folder, config, refusal)
    first = folder.config(within(first_module_path(folder), "config.json"), optional=True)
    if first.get("model_type", "") in TWO_TOWERS:
        return _two_tower_folder(folder)
    if takes_only_images(folder, top):
        return exported_image_folder(folder, _config(folder, ""))
    modules = read_modules(folder)
    # model2vec names its type only in models that it has distilled.
    if first.get("model_type", "model2vec" if "normalize" in first else "") == "model2vec":
        modules = as_model2vec(modules, first)
    if modules.static:
        return _static_folder(folder, first, modules)
    config = _config(folder, modules.path)
    encoder, export = _encoder_or_export(folder, config, modules.path)
    if isinstance(encoder, Llama):
        modules = with_purpose(modules, folder, class_name(config), encoder.is_causal)
    elif modules.answers:
        raise config.unsupported("model_type", "a LogitScore module needs the weights of a supported decoder")
    is_language_model = isinstance(encoder, Llama) and class_name(config).endswith("ForCausalLM")
    # With a Pooling module, sentence-transformers loads the bare encoder, whatever head it was saved with.
    has_head = not (modules.pooling or modules.splade or is_language_model) and _has_head(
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


def _image_folder(folder: Folder, config: Config) -> ImageFolder:
    config.require(dict.fromkeys(("auto_map", *_UNSUPPORTED)))
    labels = labels_in(config) if _has_head(config, ("ForImageClassification",), "image classification") else []
    network = VISION_NETWORKS[config.get("model_type", "")](config)
    files = [config.file, *filter(folder.has, [PROCESSOR_FILE]), *weight_files(folder, "")]
    return ImageFolder(folder, config, "image classifier" if labels else "image embedder", labels, network, files)


def _two_tower_folder(folder: Folder) -> TwoTowerFolder:
    modules = read_tower_modules(folder)
    config, path = _config(folder, modules.path), modules.path
    config.require(dict.fromkeys(("auto_map", *_UNSUPPORTED)))
    _has_head(config, (), "matching texts with images")
    make_encoder, make_network = TWO_TOWERS[config.get("model_type", "")]
    encoder = make_encoder(config)
    # SigLIP 2 was trained on lower case, which its published tokenizer leaves to the caller.
    modules.lowercase = folder.config(within(path, "tokenizer_config.json"), optional=True).get("do_lower_case", True)
    modules.max_tokens = encoder.max_positions
    # Since transformers 5, the image processor's settings are a section of the whole processor's.
    whole, own = (
        folder.config(within(path, name), optional=True) for name in ("processor_config.json", PROCESSOR_FILE)
    )
    processor = whole.section("image_processor") if "image_processor" in whole else own if own.values else None
    settings = [config.file, *modules.files, *filter(folder.has, [whole.file, own.file])]
    files = [*settings, *tokenizer_files(folder, path), *weight_files(folder, path)]
    text = TextFolder(folder, config, "embedder", [], True, modules, encoder, [], files)
    image = ImageFolder(folder, config, "image embedder", [], make_network(config), files, path)
    return TwoTowerFolder(text, image, processor, files)


def _config(folder: Folder, subfolder: str) -> Config:
    if folder.has(adapter := within(subfolder, "adapter_config.json")):
        raise UnsupportedModel(f"{adapter} describes an adapter, which is not supported; merge it into its model")
    return folder.config(within(subfolder, "config.json"))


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
        {key: None for key in _UNSUPPORTED if key != "is_causal" or not issubclass(ENCODERS[model_type], Llama)}
    )
    return ENCODERS[model_type](config)


def _has_head(config: Config, endings: tuple[str, ...], purpose: str) -> bool:
    """Whether the model's class has one of these endings. Any other head that would be used is refused."""
    name = class_name(config)
    if not name.endswith((*endings, *_HEADLESS)) or name.endswith("LMHeadModel"):
        raise UnsupportedModel(
            f"the architecture {name!r:.100} is not supported: its head must be for {purpose}, or it must have none"
        )
    return name.endswith(endings)


def _cross_encoder_labels(modules: Modules) -> list[str]:
    dense = [module for module in modules.after_pooling if module.kind == "Dense"]
    if not dense:
        raise UnsupportedModel("the cross-encoder has neither a classification head nor a Dense module")
    return numbered_labels(dense[-1].config.count("out_features"))
