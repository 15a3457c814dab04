"""Downloading from the Hugging Face Hub, into its own cache and under its own variables, such as HF_TOKEN."""

import io
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import errors
from huggingface_hub.utils.tqdm import tqdm

from bytemill.conversion.progress import Progress, no_progress
from bytemill.conversion.recognition import recognize
from bytemill.conversion.sources.folder import Folder, checked_name, missing
from bytemill.conversion.text_folders import TextFolder
from bytemill.errors import Error, UnsupportedModel

# A server that has the files already should not wait long for a hub that it cannot reach.
_PATIENT_SECONDS, _IMPATIENT_SECONDS = 60, 3
_MODULES = "modules.json"
_SENTENCE_SETTINGS = re.compile(r"config_sentence_transformers\.json|sentence_[\w-]+_config\.json")
_FIRST_FILES = ("config.json", _MODULES)  # every model has one of them
_LARGE_FILES = (".safetensors", ".bin", ".onnx", ".onnx_data", ".onnx.data")

_log = logging.getLogger("bytemill")


def download(repository: str, revision: str | None, title: str, progress: Progress) -> Path:
    """The cached folder of a model, with the files that converting it needs.

    The hub is asked what the revision stands for now. If it does not answer, a complete copy in the cache will do.
    """
    cached = None
    try:
        cached = _cached_copy(repository, revision)
        with _hub_log_quieted():
            return _fetch(repository, revision, _IMPATIENT_SECONDS if cached else _PATIENT_SECONDS, progress)
    except Error:
        raise
    except Exception as error:  # the library passes on whatever its HTTP and Xet clients raise
        reason = _reason(error, revision)
        if cached is None:
            raise UnsupportedModel(f"cannot download {title}: {reason}") from error
        if not isinstance(error, errors.OfflineModeIsEnabled):
            _log.warning("using the cached copy of %s: %s", title, reason)
        return cached


def _cached_copy(repository: str, revision: str | None) -> Path | None:
    for name in _FIRST_FILES:
        if isinstance(found := huggingface_hub.try_to_load_from_cache(repository, name, revision=revision), str):
            with suppress(Error):
                model = recognize(folder := Folder(Path(found).parent))
                is_whole = not isinstance(model, TextFolder) or _knows_its_modules(folder)
                if is_whole and all(folder.path(needed).exists() for needed in model.files):
                    return folder.root
    return None


def _knows_its_modules(folder: Folder) -> bool:
    """transformers never asks for modules.json, so its copy of an embedder looks like a whole model with mean pooling.

    Only a download of every file brings .gitattributes.
    """
    return folder.has(_MODULES) or folder.has(".gitattributes") or _absence_note(folder).exists()


def _absence_note(folder: Folder) -> Path:
    """Where the hub's cache records that a commit has no modules.json."""
    return folder.root.parent.parent / ".no_exist" / folder.root.name / _MODULES


def _fetch(repository: str, revision: str | None, timeout: float, progress: Progress) -> Path:
    listing = huggingface_hub.model_info(repository, revision=revision, timeout=timeout)
    names = {file.rfilename for file in listing.siblings or ()}
    first = next((name for name in _FIRST_FILES if name in names), None)
    if first is None:
        raise missing(_FIRST_FILES[0])
    quiet = _bar(no_progress, "")
    found = huggingface_hub.hf_hub_download(repository, first, revision=listing.sha or revision, tqdm_class=quiet)
    folder = _HubFolder(Path(found).parent, repository, names, progress)
    # modules.json vouches for the files that go with it, so it comes after them.
    for name in sorted(filter(_SENTENCE_SETTINGS.fullmatch, names)):
        folder.path(name)
    for name in recognize(folder).files:
        folder.path(name)
    if _MODULES not in names:
        with suppress(OSError):  # a cache that cannot be written to
            _absence_note(folder).parent.mkdir(parents=True, exist_ok=True)
            _absence_note(folder).touch()
    # Asking by the revision's name records its commit, for a start without a network. Until now, that finds the former.
    huggingface_hub.hf_hub_download(repository, first, revision=revision, tqdm_class=quiet)
    return folder.root


class _HubFolder(Folder):
    """A snapshot that downloads each file when it is first asked for."""

    def __init__(self, root: Path, repository: str, names: set[str], progress: Progress) -> None:
        super().__init__(root)
        self._repository = repository
        self._names = names
        self._progress = progress

    def has(self, name: str) -> bool:
        return checked_name(name) in self._names

    def path(self, name: str) -> Path:
        if self.has(name) and not (self.root / name).exists():
            bar = _bar(self._progress if name.endswith(_LARGE_FILES) else no_progress, f"downloading {name}")
            huggingface_hub.hf_hub_download(self._repository, name, revision=self.root.name, tqdm_class=bar)
        return super().path(name)


def _bar(progress: Progress, activity: str) -> Any:
    """A progress bar for the library, which draws nothing and reports to `progress`."""

    class Bar(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"file": io.StringIO(), "disable": False})  # type: ignore[no-untyped-call,unused-ignore]

        def display(self, *_: Any, **__: Any) -> None:
            if self.total:
                progress(activity, int(self.n), int(self.total))

    return Bar


@contextmanager
def _hub_log_quieted() -> Iterator[None]:
    """The library warns of each retry, and the final error says the same in one line."""
    logger = logging.getLogger("huggingface_hub")
    former = logger.level
    if "HF_HUB_VERBOSITY" not in os.environ:
        logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(former)


def _reason(error: BaseException, revision: str | None) -> str:
    match error:
        case errors.GatedRepoError():
            return "the model is gated; accept its terms on its page on the hub, and set HF_TOKEN"
        case errors.RepositoryNotFoundError():
            return "there is no such model; check the name, or set HF_TOKEN if it is private"
        case errors.RevisionNotFoundError():
            return f"the model has no revision {revision!r}"
        case errors.OfflineModeIsEnabled():
            return "HF_HUB_OFFLINE is set, and the hub's cache has no complete copy"
        case errors.HfHubHTTPError():
            status = error.response.status_code
            remedy = "check the name, and HF_TOKEN" if status in (401, 403, 404) else "try again later"
            return f"the hub answered {status} {error.response.reason_phrase}; {remedy}"
        case errors.LocalEntryNotFoundError() if error.__cause__:
            return _reason(error.__cause__, revision)
        case OSError() if error.filename:
            return f"{error.filename}: {error.strerror}; set HF_HOME to a writable folder with room"
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
