"""Reading the model repository: where a name leads, and what lies there now."""

# ruff: noqa: PTH112, PTH113

import os
from os.path import isdir, isfile  # unlike Path's methods, these do not raise where permission is lacking
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict, ValidationError

from bytemill.errors import InvalidArgument
from bytemill.serving import logs
from bytemill.serving.names import is_name, name_like, version_number
from bytemill.serving.repository.triton_config import CONFIG_FILE, TritonConfig, VersionPolicy, parse_config_text

MODEL_FILE = "model.onnx"
STATE_FILE = ".bytemill.json"


class ModelState(BaseModel):
    """What the management routes record about a model, beside its versions."""

    model_config = ConfigDict(frozen=True)

    identity: str = ""  # set by the first upload: tells a model from a deleted one of the same name
    last_version: int = 0  # the highest number that they have seen, which is never given out again
    rollback_to: int | None = None
    rollback_from: int = 0  # a version above this one is newer than the rollback, and ends it
    unloaded: bool = False
    policy: VersionPolicy | None = None  # from the load route, in place of config.pbtxt's


class ModelFile(NamedTuple):
    """One version on disk. Two readings are equal unless one of its files changed between them."""

    path: Path
    size: int  # with its external weight files
    stamp: tuple[tuple[str, int, int, int], ...]  # each file's name, size, inode and time of change
    problem: str | None = None

    def is_moved_to(self, other: "ModelFile") -> bool:
        """Whether another reading is of these very files, under any names."""
        return [file[1:3] for file in self.stamp] == [file[1:3] for file in other.stamp]


class Contents(NamedTuple):
    """One reading of a model's folder."""

    files: dict[int, ModelFile]
    config: TritonConfig
    state: ModelState
    problem: str | None = None


class Repository:
    """A folder laid out as Triton's, or one of the shorter forms that KServe and people use.

    `scratch` belongs to this server alone. It holds the examples, and the state of models that cannot be written to.
    """

    def __init__(self, root: Path, model_name: str | None, scratch: Path) -> None:
        self.root = root
        self.examples = scratch / "examples"
        self._scratch = scratch
        self._named = model_name is not None
        self._own_name = model_name or name_like(root.stem if root.is_file() else root.name)

    def names(self) -> list[str]:
        """Every name that may lead to a model."""
        own = self._own_model()
        if own == self.root:
            return sorted({self._own_name, *(path.name for path in _children(self.examples))})
        paths = [path for path in (*_children(self.root), *_children(self.examples)) if path != own]
        names = {path.name if isdir(path) else path.stem for path in paths if isdir(path) or _is_onnx(path)}
        return sorted(names | ({self._own_name} if own else set()))

    def locate(self, name: str) -> Path | None:
        """The folder, or the bare file, that holds a model."""
        if not is_name(name):
            return None
        if name == self._own_name and (own := self._own_model()):
            return own
        places = ((self.root / name, isdir), (self.root / f"{name}.onnx", isfile), (self.examples / name, isdir))
        return next((path for path, exists in places if exists(path)), None)

    def is_one_model(self) -> bool:
        """Whether the root is itself a model, and so has no place for another."""
        return self._own_model() == self.root

    def state_file(self, name: str, location: Path) -> Path:
        """Where a change to the model's state is written."""
        if location == self.root / name and os.access(location, os.W_OK):
            return location / STATE_FILE
        return self._scratch / f"{name}.json"

    def read(self, name: str, location: Path) -> Contents:
        """The versions, configuration and state of a model now."""
        state = _read_state(self.state_file(name, location), location / STATE_FILE)
        if isfile(location):
            return Contents({1: _bare_file(location)}, TritonConfig(), state)
        config, problem = _read_config(location / CONFIG_FILE)
        if isdir(location) and not os.access(location, os.R_OK | os.X_OK):
            problem = "the server has no permission to read its folder"
        files = {number: read_version(folder, config) for number, folder in version_folders(location).items()}
        if 1 not in files and (path := _choose_file(location, config)):
            files[1] = _bare_file(path)
        return Contents(files, config, state, problem)

    def _own_model(self) -> Path | None:
        """What the repository's own name stands for, when it is one model rather than a folder of them."""
        if self.root.is_file():
            return self.root
        config, _ = _read_config(self.root / CONFIG_FILE)
        if any(_choose_file(folder, config) for folder in version_folders(self.root).values()):
            return self.root
        if not self._named or isdir(self.root / self._own_name):
            return None
        if _choose_file(self.root, config):
            return self.root
        models = [path for path in _children(self.root) if version_folders(path)]
        return models[0] if len(models) == 1 else None


def version_folders(location: Path) -> dict[int, Path]:
    """A model's version folders, by number."""
    numbered = ((version_number(path.name), path) for path in _children(location))
    return {number: path for number, path in numbered if number and isdir(path)}


def read_version(folder: Path, config: TritonConfig) -> ModelFile:
    """The model file in a version's folder."""
    if path := _choose_file(folder, config):
        return _model_file(path, _children(path.parent))
    found = ", ".join(path.name for path in _children(folder)[:5]) or "nothing"
    wanted = config.model_filename or MODEL_FILE
    return ModelFile(folder, 0, (), f"its folder holds {found}, but no {wanted}: only ONNX models are served")


def read_labels(location: Path, config: TritonConfig) -> dict[str, list[str]]:
    """Each output's class names, one a line in the file that the configuration names."""
    labels = {}
    for output, name in config.label_files:
        try:
            labels[output] = (location / name).read_text("utf-8-sig", errors="replace").splitlines()
        except OSError as error:
            logs.warning("label file ignored", path=location / name, reason=error.strerror)
    return labels


def _choose_file(folder: Path, config: TritonConfig) -> Path | None:
    path = folder / (config.model_filename or MODEL_FILE)
    if isdir(path):  # Triton's layout for a model of several files
        path /= MODEL_FILE
    if isfile(path):
        return path
    candidates = [] if config.model_filename else [path for path in _children(folder) if _is_onnx(path)]
    return candidates[0] if len(candidates) == 1 else None


def _bare_file(path: Path) -> ModelFile:
    """A file that shares its folder with other things. Exporters name its external weights after it."""
    weights = [path.with_name(path.name + ending) for ending in (".data", "_data")]
    return _model_file(path, [path, *weights])


def _model_file(path: Path, companions: list[Path]) -> ModelFile:
    stamp = []
    for companion in companions:
        try:
            status = companion.stat()
        except OSError:
            continue
        stamp.append((companion.name, status.st_size, status.st_ino, status.st_ctime_ns))
    size = sum(size for name, size, _, _ in stamp if name == path.name or not name.endswith(".onnx"))
    return ModelFile(path, size, tuple(stamp))


def _read_config(path: Path) -> tuple[TritonConfig, str | None]:
    try:
        return parse_config_text(path.read_text("utf-8-sig", errors="replace")), None
    except FileNotFoundError:
        return TritonConfig(), None
    except (InvalidArgument, OSError) as error:
        return TritonConfig(), f"its {CONFIG_FILE} cannot be read: {getattr(error, 'strerror', error)}"


def _read_state(*paths: Path) -> ModelState:
    for path in paths:
        try:
            return ModelState.model_validate_json(path.read_bytes())
        except OSError:
            continue
        except ValidationError:
            logs.warning("damaged state file ignored", path=path)
    return ModelState()


def _children(folder: Path) -> list[Path]:
    """A folder's entries, without the hidden ones: ours, Kubernetes's, and rsync's unfinished files."""
    try:
        return sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError:
        return []


def _is_onnx(path: Path) -> bool:
    return path.suffix == ".onnx" and isfile(path)
