"""The architectures that can be converted, one file each, by the `model_type` in config.json."""

from typing import NamedTuple

from bytemill.conversion.architectures.bert import Bert
from bytemill.conversion.architectures.distilbert import DistilBert
from bytemill.conversion.architectures.encoder import Encoder
from bytemill.conversion.architectures.modernbert import ModernBert
from bytemill.conversion.architectures.mpnet import MpNet
from bytemill.conversion.architectures.resnet import ResNet
from bytemill.conversion.architectures.roberta import Roberta
from bytemill.conversion.architectures.vision import VisionNetwork
from bytemill.conversion.architectures.vit import Vit
from bytemill.conversion.sources.config import Config
from bytemill.conversion.sources.folder import Folder, within
from bytemill.conversion.sources.sentence_modules import Modules
from bytemill.errors import UnsupportedModel

ENCODERS: dict[str, type[Encoder]] = {
    "bert": Bert,
    "camembert": Roberta,
    "distilbert": DistilBert,
    "modernbert": ModernBert,
    "mpnet": MpNet,
    "roberta": Roberta,
    "xlm-roberta": Roberta,
}
VISION_NETWORKS: dict[str, type[VisionNetwork]] = {"resnet": ResNet, "vit": Vit}

_HEADLESS = ("Model", "ForMaskedLM", "ForPreTraining")  # how the class names of plain encoders end

# Settings that would change what any of these architectures computes.
_USUAL = {
    "auto_map": None,  # the model's own code
    "quantization_config": None,
    "pruned_heads": None,
    "is_decoder": None,
    "is_causal": None,
    "add_cross_attention": None,
    "position_embedding_type": "absolute",
}


class Architecture(NamedTuple):
    config: Config
    encoder: Encoder
    has_classifier: bool


class VisionArchitecture(NamedTuple):
    config: Config
    network: VisionNetwork
    has_classifier: bool


def vision_architecture_of(folder: Folder) -> VisionArchitecture | None:
    """As `architecture_of`, for an image model. None for any other."""
    config = folder.config("config.json", optional=True)
    if (network := VISION_NETWORKS.get(config.get("model_type", ""))) is None:
        return None
    _refuse_adapter(folder, "")
    config.require(_USUAL)
    head = str(next(iter(config.get("architectures", [])), "Model"))
    if not head.endswith(("ForImageClassification", "Model")):
        raise UnsupportedModel(
            f"the architecture {head!r:.100} is not supported: its head must be for image classification, "
            "or it must have none"
        )
    return VisionArchitecture(config, network(config), head.endswith("Classification"))


def architecture_of(folder: Folder, modules: Modules) -> Architecture:
    """Read config.json, and refuse whatever in it is not implemented."""
    _refuse_adapter(folder, modules.path)
    config = folder.config(within(modules.path, "config.json"))
    known = [*ENCODERS, *VISION_NETWORKS]
    if "model_type" not in config:
        raise config.invalid("model_type", f"one of {', '.join(known)}")
    if config.get("model_type", "") not in known:
        remedy = f"it must be one of {', '.join(known)}, unless a text model's folder has onnx/model.onnx"
        raise config.unsupported("model_type", remedy)
    if (encoder := ENCODERS.get(config.get("model_type", ""))) is None:
        raise config.unsupported("model_type", "an image model must not be among sentence-transformers modules")
    config.require(_USUAL)
    is_classifier = has_classifier(config, modules)
    return Architecture(config, encoder(config), is_classifier)


def has_classifier(config: Config, modules: Modules) -> bool:
    """Whether a text model ends in a head for sequence classification. Refuses any other head that would be used."""
    head = str(next(iter(config.get("architectures", [])), "Model"))
    if modules.pooling:  # sentence-transformers then loads the bare encoder
        return False
    if head.endswith("SequenceClassification"):
        return True
    if not head.endswith(_HEADLESS) or head.endswith("LMHeadModel"):
        raise UnsupportedModel(
            f"the architecture {head!r:.100} is not supported: its head must be for sequence classification "
            "or masked language modelling, or it must have none"
        )
    return False


def _refuse_adapter(folder: Folder, subfolder: str) -> None:
    if folder.has(adapter := within(subfolder, "adapter_config.json")):
        raise UnsupportedModel(f"{adapter} describes an adapter, which is not supported; merge it into its model")
