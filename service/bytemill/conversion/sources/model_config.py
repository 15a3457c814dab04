"""What a config.json says in the same way for every architecture: its class, and settings that none supports."""

from bytemill.conversion.sources.config import Config, UnsupportedVariant
from bytemill.conversion.sources.folder import Folder, within
from bytemill.errors import UnsupportedModel

# How the class names of models without a head end. A masked language model's head is left out, and so is T5's decoder.
_HEADLESS = ("Model", "ForMaskedLM", "ForPreTraining", "T5ForConditionalGeneration")
# Settings that would change what any architecture computes.
UNSUPPORTED_SETTINGS = ("quantization_config", "pruned_heads", "is_decoder", "is_causal", "add_cross_attention")


def model_config(folder: Folder, subfolder: str) -> Config:
    if folder.has(adapter := within(subfolder, "adapter_config.json")):
        raise UnsupportedModel(f"{adapter} describes an adapter, which is not supported; merge it into its model")
    return folder.config(within(subfolder, "config.json"))


def has_head_among(config: Config, endings: tuple[str, ...], purpose: str) -> bool:
    """Whether the model's class has one of these endings. Any other head that would be used is refused."""
    name = class_name(config)
    if not name.endswith((*endings, *_HEADLESS)) or name.endswith("LMHeadModel"):
        raise UnsupportedVariant(
            f"the architecture {name!r:.100} is not supported: its head must be for {purpose}, or it must have none"
        )
    return name.endswith(endings)


def class_name(config: Config) -> str:
    return str(next(iter(config.get("architectures", [])), "Model"))
