"""What a Hugging Face folder holds. Downloading, converting and a server's index all go by this one reading.

It opens only the small files, so a model is refused before its weights are downloaded.
"""

from typing import NamedTuple

from bytemill.conversion.architectures import TWO_TOWERS, VISION_NETWORKS
from bytemill.conversion.architectures.vision import VisionNetwork
from bytemill.conversion.sources.class_names import labels_in
from bytemill.conversion.sources.config import Config
from bytemill.conversion.sources.exports import (
    ExportedImageFolder,
    exported_image_folder,
    takes_only_images,
)
from bytemill.conversion.sources.folder import Folder, within
from bytemill.conversion.sources.model_config import UNSUPPORTED_SETTINGS, has_head_among, model_config
from bytemill.conversion.sources.preprocessing import PROCESSOR_FILE
from bytemill.conversion.sources.sentence_modules import (
    first_module_path,
    read_tower_modules,
)
from bytemill.conversion.sources.tokenizer_files import tokenizer_files
from bytemill.conversion.sources.weights import weight_files
from bytemill.conversion.text_folders import TextFolder, text_folder
from bytemill.errors import UnsupportedModel
from bytemill.inputs.description import MULTIMODAL, ImageKind, TwoTowerKind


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
        config = model_config(folder, "")
        try:
            return _image_folder(folder, config)
        except UnsupportedModel as refusal:
            return exported_image_folder(folder, config, refusal)
    first = folder.config(within(first_module_path(folder), "config.json"), optional=True)
    if first.get("model_type", "") in TWO_TOWERS:
        return _two_tower_folder(folder)
    if takes_only_images(folder, top):
        return exported_image_folder(folder, model_config(folder, ""))
    return text_folder(folder, first)


def _image_folder(folder: Folder, config: Config) -> ImageFolder:
    config.require(dict.fromkeys(("auto_map", *UNSUPPORTED_SETTINGS)))
    labels = labels_in(config) if has_head_among(config, ("ForImageClassification",), "image classification") else []
    network = VISION_NETWORKS[config.get("model_type", "")](config)
    files = [config.file, *filter(folder.has, [PROCESSOR_FILE]), *weight_files(folder, "")]
    return ImageFolder(folder, config, "image classifier" if labels else "image embedder", labels, network, files)


def _two_tower_folder(folder: Folder) -> TwoTowerFolder:
    modules = read_tower_modules(folder)
    config, path = model_config(folder, modules.path), modules.path
    config.require(dict.fromkeys(("auto_map", *UNSUPPORTED_SETTINGS)))
    has_head_among(config, (), "matching texts with images")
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
