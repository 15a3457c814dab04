"""Files and folders that look like models or versions, but that no request can reach, each with the reason."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from bytemill.errors import InvalidArgument
from bytemill.serving.errors import Unreadable
from bytemill.serving.names import check_name, name_like, version_number
from bytemill.serving.repository.disk import Denied, is_file, is_folder, names_in, printable, status_of
from bytemill.serving.repository.hugging_face import settings_file
from bytemill.serving.repository.layout import MODEL_FILE, Contents, Repository, version_folders
from bytemill.serving.repository.triton_config import CONFIG_FILE

_LIKE_A_VERSION = re.compile(r"(v|ver|version)?[ _-]?[0-9][0-9.]*", re.IGNORECASE)
_BROKEN_LINK = "it is a link to something that does not exist"


class Stray(NamedTuple):
    name: str
    version: str | None
    reason: str


def find_strays(repository: Repository, models: dict[Path, tuple[str, Contents]]) -> Iterator[list[Stray]]:
    """The strays of one folder at a time. `models` has each model's name and contents, by its location."""
    for location, (name, contents) in models.items():
        yield _listed(name, _in_model(name, location, {file.path for file in contents.files.values()}))
    if repository.root not in models:
        for name in names_in(repository.root):
            path = repository.root / name
            yield [] if path in models else _listed(name, _in_root(repository, path))


def _listed(entry: str, strays: Iterator[Stray]) -> list[Stray]:
    try:
        found = list(strays)
    except Denied:  # lost+found. A model's own row says so if its folder is forbidden
        return []
    except Unreadable as error:
        found = [Stray(entry, None, str(error))]
    return [Stray(printable(name), version and printable(version), printable(why)) for name, version, why in found]


def _in_root(repository: Repository, path: Path) -> Iterator[Stray]:
    """What to say of an entry of the repository that is no model's location."""
    if path.is_symlink() and status_of(path) is None:
        yield Stray(path.stem if _is_onnx(path.name) else path.name, None, _BROKEN_LINK)
    elif is_folder(path):
        inside = list(_in_model(path.name, path, set()))
        if reason := _bad_name(path.name):
            versions = [*map(str, version_folders(path)), *(stray.version for stray in inside)]
            yield from (Stray(path.name, version, reason) for version in dict.fromkeys(versions))
        elif inside:
            yield from inside
        elif is_file(path / CONFIG_FILE) and not version_folders(path):
            yield Stray(path.name, None, f"it has no version; put the model in {path.name}/1/{MODEL_FILE}")
    elif _is_onnx(path.name):
        other = repository.locate(path.stem)
        if other != path:
            taken = other and f"{path.name} is hidden by {other.name}, which has the same name; rename one of them"
            yield Stray(path.stem, None, _bad_name(path.stem) or taken or f"{path.name} must be a file ending in .onnx")


def _in_model(model: str, location: Path, served: set[Path]) -> Iterator[Stray]:
    """What to say of the entries of a model's folder, other than its version folders and the files in `served`."""
    if settings_file(location) in served:  # a Hugging Face folder's subfolders hold its modules and other exports
        return
    for name in names_in(location):
        path = location / name
        if path in served or path / MODEL_FILE in served or (version_number(name) and is_folder(path)):
            continue
        if version_number(name):
            yield Stray(model, name, "a version must be a folder" if status_of(path) else _BROKEN_LINK)
        elif is_folder(path) and (_LIKE_A_VERSION.fullmatch(name) or _holds_onnx(path)):
            yield Stray(model, name, f"a version's folder must be named 1, 2, 3 and so on, not {name!r}; rename it")
        elif _is_onnx(name):
            yield Stray(model, None, f"{name} is not in a version's folder; move it to <version>/{MODEL_FILE}")


def _bad_name(name: str) -> str | None:
    try:
        check_name(name)
    except InvalidArgument as error:
        return f"{error}; rename it, to {name_like(name).rstrip('-')} for example"
    return None


def _holds_onnx(folder: Path) -> bool:
    with suppress(Denied):
        return any(map(_is_onnx, names_in(folder))) or bool(version_folders(folder))
    return False


def _is_onnx(name: str) -> bool:
    return name.lower().endswith(".onnx")
