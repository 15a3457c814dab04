"""The names of a model's classes: from its config.json, or from a file that the user gives."""

from collections.abc import Sequence
from pathlib import Path

from bytemill.conversion.sources.config import Config
from bytemill.conversion.sources.user_files import read_json, read_lines
from bytemill.errors import InvalidArgument, UnsupportedModel
from bytemill.inputs.description import Activation, Description, Scoring
from bytemill.inputs.labels import Labels

_MAX_LABELS = 2**20
_PROBLEMS = ("single_label_classification", "multi_label_classification", "regression")
_FUNCTION, _OLD_FUNCTION = "activation_fn", "sbert_ce_default_activation_function"
_ACTIVATIONS: dict[str, Activation] = {"Identity": "none", "Sigmoid": "sigmoid", "Softmax": "softmax", "Tanh": "tanh"}


def labels_in(config: Config) -> list[str]:
    names = config.section("id2label")
    if not names.values:
        return numbered_labels(config.count("num_labels", 2))
    keys = [str(index) for index in range(len(names.values))]
    if set(keys) != names.values.keys():
        raise config.invalid("id2label", "numbered from 0, without gaps")
    return [str(names.values[key]) for key in keys]


def scoring_in(config: Config, stated: Config | None = None, count: int = 0) -> Scoring:
    """What config.json says of a head with `count` outputs. `stated` holds a cross-encoder's newer settings."""
    problem = config.choice("problem_type", _PROBLEMS, _PROBLEMS[0])
    activation: Activation | None = "none" if problem == "regression" else None
    places = (stated, _FUNCTION), (config.section("sentence_transformers"), _FUNCTION), (config, _OLD_FUNCTION)
    for settings, key in places:
        if settings is not None and key in settings:
            module, _, name = settings.get(key, "").rpartition(".")
            if not module.startswith("torch.nn") or name not in _ACTIVATIONS:
                raise settings.unsupported(key, f"it must be one of torch.nn's {', '.join(_ACTIVATIONS)}")
            # With several labels, sentence-transformers saves Identity unasked, and leaves the softmax to its caller.
            if name != "Identity" or count == 1:
                activation = _ACTIVATIONS[name]
            break
    return Scoring(multi_label=problem == "multi_label_classification", activation=activation)


def numbered_labels(count: int) -> list[str]:
    if count > _MAX_LABELS:
        raise UnsupportedModel(f"the model has {count:,} labels; the limit is {_MAX_LABELS:,}")
    return [f"LABEL_{index}" for index in range(count)]


def labels_of(names: Sequence[str], scoring: Scoring, given: Labels | None = None) -> Labels:
    """A model's own labels, as far as those that the user has `given` do not overrule them."""
    given = given or Labels(names=tuple(names))
    if len(given.names) != len(names):
        raise InvalidArgument(f"{len(given.names)} labels are given, and the model has {len(names)}")
    multi_label, activation = given.multi_label or scoring.multi_label, given.activation or scoring.activation
    return Labels(names=given.names, multi_label=multi_label, activation=activation)


def labelled(description: Description, labels: Labels) -> Description:
    return description.model_copy(
        update={"labels": labels.names, **labels.model_dump(include=set(Scoring.model_fields))}
    )


def read_labels(path: Path) -> tuple[list[str], Scoring]:
    """The names in a file, and what it says of their scores.

    It has a name on each line. A .json file has a list of them, an object of them by number, or a model's `id2label`.
    """
    if path.suffix.lower() != ".json":
        return [line.strip() for line in "\n".join(read_lines(path)).rstrip().split("\n")], Scoring()
    document = read_json(path)
    if isinstance(document, list):
        document = {str(index): name for index, name in enumerate(document)}
    config = Config(path.name, document)
    if "id2label" not in config:
        config = Config(path.name, {"id2label": document})
    if not (names := config.section("id2label").values) or not all(isinstance(name, str) for name in names.values()):
        raise InvalidArgument(f"{path} must hold a list of names, an object of names by number, or an id2label")
    return labels_in(config), scoring_in(config)
