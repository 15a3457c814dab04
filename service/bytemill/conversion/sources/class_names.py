"""The names of a model's classes: from its config.json, or from a file that the user gives."""

from pathlib import Path

from bytemill.conversion.sources.config import Config
from bytemill.conversion.sources.user_files import read_json, read_lines
from bytemill.errors import InvalidArgument, UnsupportedModel

_MAX_LABELS = 2**20


def labels_in(config: Config) -> list[str]:
    names = config.section("id2label")
    if not names.values:
        return numbered_labels(config.count("num_labels", 2))
    keys = [str(index) for index in range(len(names.values))]
    if set(keys) != names.values.keys():
        raise config.invalid("id2label", "numbered from 0, without gaps")
    return [str(names.values[key]) for key in keys]


def is_multi_label(config: Config) -> bool:
    return config.get("problem_type", "") == "multi_label_classification"


def numbered_labels(count: int) -> list[str]:
    if count > _MAX_LABELS:
        raise UnsupportedModel(f"the model has {count:,} labels; the limit is {_MAX_LABELS:,}")
    return [f"LABEL_{index}" for index in range(count)]


def read_labels(path: Path) -> tuple[list[str], bool]:
    """The names in a file, and whether it says that several can hold at once.

    It has a name on each line. A .json file has a list of them, an object of them by number, or a model's `id2label`.
    """
    if path.suffix.lower() != ".json":
        return [line.strip() for line in "\n".join(read_lines(path)).rstrip().split("\n")], False
    document = read_json(path)
    if isinstance(document, list):
        document = {str(index): name for index, name in enumerate(document)}
    config = Config(path.name, document)
    if "id2label" not in config:
        config = Config(path.name, {"id2label": document})
    if not (names := config.section("id2label").values) or not all(isinstance(name, str) for name in names.values()):
        raise InvalidArgument(f"{path} must hold a list of names, an object of names by number, or an id2label")
    return labels_in(config), is_multi_label(config)
