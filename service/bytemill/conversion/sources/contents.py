"""Which of a folder's files make up its model: those to download, and those that a cached conversion depends on."""

from bytemill.conversion.architectures import architecture_of, has_classifier, vision_architecture_of
from bytemill.conversion.sources.exports import export_files
from bytemill.conversion.sources.folder import Folder, within
from bytemill.conversion.sources.sentence_modules import read_modules
from bytemill.conversion.sources.tokenizer_files import tokenizer_files
from bytemill.conversion.sources.weights import weight_files


def needed_files(folder: Folder) -> list[str]:
    """The large files come last. A model of the wrong kind is refused here, before any of them is downloaded."""
    if vision_architecture_of(folder):
        return ["config.json", *filter(folder.has, ["preprocessor_config.json"]), *weight_files(folder, "")]
    modules = read_modules(folder)
    config = within(modules.path, "config.json")
    export = export_files(folder, modules)
    if export:
        has_classifier(folder.config(config), modules)
    else:
        architecture_of(folder, modules)
    weights = [name for path in modules.weight_folders for name in weight_files(folder, path)]
    weights += export or weight_files(folder, modules.path)
    return [config, *modules.files, *tokenizer_files(folder, modules.path), *weights]
