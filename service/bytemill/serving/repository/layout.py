"""Reading the model repository: where a name leads, and what lies there now.

Whatever looks at the disk here raises Unreadable if the look fails.
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from pydantic import ValidationError

from bytemill.conversion.sources.names import default_name
from bytemill.errors import InvalidArgument
from bytemill.serving.names import is_name, name_like, version_number
from bytemill.serving.repository.disk import Denied, content_of, is_file, is_folder, names_in, printable
from bytemill.serving.repository.hugging_face import settings_file, watched_names
from bytemill.serving.repository.stamps import Stamp, stamps_of
from bytemill.serving.repository.state import STATE_FILE, ModelState
from bytemill.serving.repository.text_files import decode
from bytemill.serving.repository.triton_config import CONFIG_FILE, TritonConfig, parse_config_text

MODEL_FILE = "model.onnx"
ONNX_SUFFIXES = (".onnx", ".ONNX")
_WEIGHT_ENDINGS = (".data", "_data")  # exporters name a model's external weights after it
_PYTHON_MODEL_FILE = "model.py"


class ModelFile(NamedTuple):
    """One version on disk."""

    path: Path
    size: int  # with its external weight files
    stamps: tuple[Stamp, ...]  # of the file, and of the weight files that it is likely to have
    problem: str | None = None
    needs_conversion: bool = False  # then `path` is a settings file in a Hugging Face folder

    @property
    def least_resident_bytes(self) -> int:
        """What loading it will take at least. Converting to int8 can leave a quarter of the weights."""
        return self.size // 4 if self.needs_conversion else self.size

    def is_unchanged_in(self, other: "ModelFile") -> bool:
        """Whether another reading found the same files, in the same state."""
        return (self.path, self.stamps, self.problem) == (other.path, other.stamps, other.problem)

    def is_moved_to(self, other: "ModelFile") -> bool:
        """Whether another reading is of these very files, under any names."""
        return [(s.size, s.inode) for s in self.stamps] == [(s.size, s.inode) for s in other.stamps]


class Contents(NamedTuple):
    """One reading of a model's folder."""

    files: dict[int, ModelFile]
    config: TritonConfig = TritonConfig()
    state: ModelState = ModelState()
    problem: str | None = None
    state_is_unknown: bool = False  # its file is damaged or forbidden, and so must not be written over
    state_changed_ns: int = 0


class Repository:
    """A folder laid out as Triton's, or one of the shorter forms that KServe and people use.

    `sources` are further models, by name, which lie anywhere and are read-only.
    `scratch` belongs to this server alone. It holds the examples, and the state of models that cannot be written to.
    """

    def __init__(
        self, root: Path, model_name: str | None, scratch: Path, sources: Mapping[str, Path] = MappingProxyType({})
    ) -> None:
        self.root = root
        self.examples = scratch / "examples"
        self._scratch = scratch
        self._sources = sources
        self._given_name = model_name
        self._own_name = model_name or name_like(default_name(root))

    def names(self) -> list[str]:
        """Every valid name that may lead to a model."""
        own = self._own_model()
        names = {*names_in(self.examples), *self._sources, *([self._own_name] if own else [])}
        if own != self.root:
            for name in names_in(self.root):
                if not (own and name == own.name):
                    names.add(Path(name).stem if _is_onnx(self.root, name) else name)
        return sorted(filter(is_name, names))

    def locate(self, name: str) -> Path | None:
        """The folder, or the bare file, that holds a model."""
        if not is_name(name):
            return None
        if name in self._sources:
            return own_model(self._sources[name], name)
        if name == self._own_name and (own := self._own_model()):
            return own
        if is_folder(folder := self.root / name):
            return folder
        bare = next(filter(is_file, (self.root / (name + suffix) for suffix in ONNX_SUFFIXES)), None)
        return bare or (self.examples / name if is_folder(self.examples / name) else None)

    def is_one_model(self) -> bool:
        """Whether the root is itself a model, and so has no place for another."""
        return self._own_model() == self.root

    def given_names(self) -> list[str]:
        """The models that the server was given by themselves, and not as part of a folder of models."""
        return [*([self._own_name] if self._own_model() else []), *self._sources]

    def state_file(self, name: str, location: Path) -> Path:
        """Where a change to the model's state is written."""
        if location == self.root / name and os.access(location, os.W_OK):
            return location / STATE_FILE
        return self._scratch / f"{name}.json"

    def read(self, name: str, location: Path) -> Contents:
        """The versions, configuration and state of a model now."""
        try:
            contents = Contents({1: _model_file(location)}) if is_file(location) else _read_folder(location)
        except Denied as error:
            return Contents({}, problem=str(error))
        for path in dict.fromkeys([self.state_file(name, location), location / STATE_FILE]):
            try:
                (stamp,) = stamps_of(path.parent, [path.name])
                if stamp.inode and (content := content_of(path)) is not None:
                    state = ModelState.model_validate_json(decode(content))
                    return contents._replace(state=state, state_changed_ns=stamp.changed_ns)
            except (ValidationError, InvalidArgument) as error:  # it may hold a rollback, or a staged version
                return contents._replace(problem=_damage(error), state_is_unknown=True)
            except Denied as error:
                if path.parent == location:  # it may hold a rollback, so the newest version cannot simply serve
                    return contents._replace(problem=str(error), state_is_unknown=True)
        return contents

    def _own_model(self) -> Path | None:
        return own_model(self.root, self._given_name)


def own_model(root: Path, name: str | None) -> Path | None:
    """Where the model lies, if `root` is one model rather than a folder of them. With a `name`, more forms count."""
    if is_file(root) or settings_file(root):
        return root
    config, _ = _read_config(root)
    for folder in version_folders(root).values():
        with suppress(Denied):
            if _choose_file(folder, config):
                return root
    if name is None or is_folder(root / name):
        return None
    if _choose_file(root, config):
        return root
    models = []
    for entry in names_in(root):
        with suppress(Denied):  # lost+found
            if version_folders(root / entry):
                models.append(root / entry)
    return models[0] if len(models) == 1 else None


def version_folders(location: Path) -> dict[int, Path]:
    """A model's version folders, by number."""
    numbered = ((version_number(name), name) for name in names_in(location) if name.isdecimal())
    return {number: location / name for number, name in numbered if number and is_folder(location / name)}


def read_version(folder: Path, config: TritonConfig) -> ModelFile:
    """The model file in a version's folder."""
    try:
        if (path := _choose_file(folder, config)) is None:
            found = printable(", ".join(names_in(folder)[:5])) or "nothing"
            wanted = config.model_filename or MODEL_FILE
            remedy = "only ONNX models and Hugging Face folders are served"
            return ModelFile(folder, 0, (), f"its folder holds {found}, but no {wanted}: {remedy}")
        if (file := _model_file(path)).needs_conversion:
            return file
        others = [name for name in names_in(path.parent) if name != path.name and not name.endswith(ONNX_SUFFIXES)]
        if config.infers_backend and path.name != MODEL_FILE and _PYTHON_MODEL_FILE in others:
            return ModelFile(folder, 0, (), f"Triton would run its {_PYTHON_MODEL_FILE}: only ONNX models are served")
        return file._replace(size=file.stamps[0].size + sum(stamp.size for stamp in stamps_of(path.parent, others)))
    except Denied as error:
        return ModelFile(folder, 0, (), str(error))


def _read_folder(location: Path) -> Contents:
    config, problem = _read_config(location)
    files = {number: read_version(folder, config) for number, folder in version_folders(location).items()}
    if 1 not in files and (path := _choose_file(location, config)):
        files[1] = _model_file(path)
    return Contents(files, config, problem=problem)


def _choose_file(folder: Path, config: TritonConfig) -> Path | None:
    if not config.model_filename and (marker := settings_file(folder)):
        return marker
    path = folder / (config.model_filename or MODEL_FILE)
    if is_file(path):
        return path
    if is_file(path / MODEL_FILE):  # Triton's layout for a model of several files
        return path / MODEL_FILE
    candidates = [] if config.model_filename else [name for name in names_in(folder) if _is_onnx(folder, name)]
    candidates = [name for name in candidates if name.endswith(".onnx")] or candidates
    return folder / candidates[0] if len(candidates) == 1 else None


def _model_file(path: Path) -> ModelFile:
    if path.suffix == ".json" and path == settings_file(path.parent):
        stamps = stamps_of(path.parent, dict.fromkeys([path.name, *watched_names(path.parent)]))
        return ModelFile(path, sum(stamp.size for stamp in stamps), stamps, needs_conversion=True)
    stamps = stamps_of(path.parent, [path.name, *(path.name + ending for ending in _WEIGHT_ENDINGS)])
    return ModelFile(path, sum(stamp.size for stamp in stamps), stamps)


def _read_config(location: Path) -> tuple[TritonConfig, str | None]:
    """A model's configuration, and any reason that it gives not to serve the model."""
    try:
        content = content_of(location / CONFIG_FILE)
        config = TritonConfig() if content is None else parse_config_text(decode(content))
    except Denied as error:
        return TritonConfig(), str(error)
    except InvalidArgument as error:
        return TritonConfig(), f"its {CONFIG_FILE} cannot be read: {error}"
    return config, config.other_backend and f"its {CONFIG_FILE} {config.other_backend}"


def _damage(error: ValidationError | InvalidArgument) -> str:
    reason = str(error)
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        reason = ": ".join([*map(str, first["loc"][:1]), first["msg"]])
    return f"its {STATE_FILE} is damaged ({reason}); repair it, or delete it to serve the highest version"


def _is_onnx(folder: Path, name: str) -> bool:
    try:
        return name.endswith(ONNX_SUFFIXES) and is_file(folder / name)
    except Denied:  # a link into a forbidden folder: reading it will say so
        return True
