"""Folders whose architecture is not implemented: they have an ONNX export, or else PyTorch makes one."""

from importlib.util import find_spec
from typing import NamedTuple

from bytemill.conversion.sources.class_names import labels_in, numbered_labels
from bytemill.conversion.sources.config import Config, UnsupportedVariant
from bytemill.conversion.sources.folder import Folder, within
from bytemill.conversion.sources.model_config import class_name
from bytemill.conversion.sources.preprocessing import PROCESSOR_FILE, is_timm
from bytemill.conversion.sources.weights import weight_files
from bytemill.errors import UnsupportedModel
from bytemill.inputs.description import ImageKind

# Where the hub's models keep their ONNX export, and where Optimum's exporter leaves it.
_EXPORTS = ("onnx/model.onnx", "model.onnx")
_EXPORT_WEIGHTS = ("_data", ".data")
_EXTRA = ("torch", "transformers", "timm", "onnxscript")
_TWO_PARTS = ("text_config", "vision_config", "encoder", "decoder")
_KINDS: dict[str, ImageKind] = {
    "ForImageClassification": "image classifier",
    "ForImageClassificationWithTeacher": "image classifier",
    "ForObjectDetection": "detector",
    "Model": "image embedder",
}


class ExportedImageFolder(NamedTuple):
    """`export` has the files of its ONNX export. Without any, PyTorch must make one."""

    folder: Folder
    config: Config
    kind: ImageKind
    labels: list[str]
    export: list[str]
    files: list[str]


def export_files(folder: Folder, subfolder: str) -> list[str]:
    """The ONNX file and any file of its weights, or nothing."""
    export = next(filter(folder.has, (within(subfolder, name) for name in _EXPORTS)), None)
    return [export, *filter(folder.has, (export + ending for ending in _EXPORT_WEIGHTS))] if export else []


def check_can_export(config: Config, refusal: UnsupportedModel) -> None:
    """`refusal` says why the model cannot be converted without PyTorch, which is no help if a file is damaged."""
    # A model that has its own code may differ from the library's class of the same name.
    differs = any(config.values.get(key) for key in ("auto_map", "quantization_config"))
    if differs or not isinstance(refusal, UnsupportedVariant):
        raise refusal
    if not all(map(find_spec, _EXTRA)):
        raise UnsupportedModel(
            f"{refusal}. PyTorch can export what transformers or timm can load: "
            "pip install '.[export]' in Bytemill's clone"
        )


def takes_only_images(folder: Folder, config: Config) -> bool:
    if any(isinstance(config.values.get(key), dict) for key in _TWO_PARTS) or folder.has("modules.json"):
        return False
    if is_timm(config) or class_name(config).endswith(("ForImageClassification", "ForObjectDetection")):
        return True
    return any(key.startswith("image_") for key in folder.config(PROCESSOR_FILE, optional=True).values)


def exported_image_folder(
    folder: Folder, config: Config, refusal: UnsupportedModel | None = None
) -> ExportedImageFolder:
    """`refusal` is that of an architecture that is implemented, but not as this folder has it."""
    if not (export := export_files(folder, "")):
        key = "architecture" if is_timm(config) else "model_type"
        remedy = "its folder must have onnx/model.onnx" + ", since its own code is never run" * ("auto_map" in config)
        check_can_export(config, refusal or config.unsupported(key, remedy))
    if is_timm(config):
        labels = _timm_labels(config)
        kind: ImageKind = "image classifier" if labels else "image embedder"
    else:
        kind = next((kind for ending, kind in _KINDS.items() if class_name(config).endswith(ending)), "image model")
        labels = labels_in(config) if kind in ("image classifier", "detector") else []
    files = [config.file, *filter(folder.has, [PROCESSOR_FILE]), *(export or weight_files(folder, ""))]
    return ExportedImageFolder(folder, config, kind, labels, export, files)


def _timm_labels(config: Config) -> list[str]:
    """ImageNet's names are not in the file, but in timm itself."""
    names: list[object] = config.get("label_names", config.get("labels", []))
    descriptions = config.section("label_descriptions")
    count = config.count("num_classes", config.section("pretrained_cfg").values.get("num_classes", 1000), least=0)
    return [descriptions.get(str(name), str(name)) for name in names] if len(names) == count else numbered_labels(count)
