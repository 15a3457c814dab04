"""Finding the ONNX export in a Hugging Face folder, which stands in where the weights cannot be converted."""

from bytemill.conversion.architectures import architecture_of
from bytemill.conversion.sources.folder import Folder, within
from bytemill.conversion.sources.sentence_modules import Modules
from bytemill.conversion.sources.weights import weight_files
from bytemill.errors import UnsupportedModel

# Where the hub's models keep it, and where Optimum's exporter leaves it.
_EXPORTS = ("onnx/model.onnx", "model.onnx")
_WEIGHT_ENDINGS = ("_data", ".data")


def export_files(folder: Folder, modules: Modules) -> list[str]:
    """The export and any files of its weights. Empty if there is none, or if the model's own weights will do.

    Converting those gives a faster model, whose texts run together.
    """
    name = next(filter(folder.has, (within(modules.path, name) for name in _EXPORTS)), None)
    if name is None:
        return []
    try:
        architecture_of(folder, modules)
        weight_files(folder, modules.path)
    except UnsupportedModel:
        return [name, *filter(folder.has, (name + ending for ending in _WEIGHT_ENDINGS))]
    return []
