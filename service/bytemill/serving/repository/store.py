"""Changing the model repository. Each change takes effect by one rename, so a kill leaves it done or not begun.

Every function blocks, and may be called by any number of threads, workers and servers at once.
"""

import errno
import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from bytemill.errors import InvalidArgument
from bytemill.serving.errors import DiskFull, NotFound, ReadOnly, Unavailable
from bytemill.serving.names import check_name, version_number
from bytemill.serving.repository.disk import is_folder
from bytemill.serving.repository.layout import MODEL_FILE, Contents, Repository
from bytemill.serving.repository.state import STATE_FILE, ModelState
from bytemill.serving.repository.triton_config import VersionPolicy
from bytemill.serving.telemetry import logs

_LOCK_FILE = ".bytemill.lock"
_LOCK_SECONDS = 30
_UPLOAD, _TRASH = ".bytemill-upload-", ".bytemill-trash-"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

Change = Callable[[Contents], ModelState]
"""Gives a model's next state. It is called under the repository's lock, and may raise to refuse the change."""


@contextmanager
def storage_errors() -> Iterator[None]:
    """Turn the file system's refusals into ours."""
    try:
        yield
    except Timeout:
        raise Unavailable("another process has held the repository's lock for too long; try again") from None
    except OSError as error:
        if error.errno in _NO_ROOM:
            raise DiskFull("the repository's disk is full; free some space and try again") from error
        if error.errno in (errno.EROFS, errno.EACCES, errno.EPERM, errno.ENOTDIR):
            raise ReadOnly(f"the repository is read-only ({error.strerror}); serve a writable folder") from error
        raise Unavailable(f"the repository cannot be changed: {error.strerror}") from error


class Upload:
    """A future version's folder, hidden in the repository so that a rename can publish it."""

    def __init__(self, root: Path) -> None:
        self._home = root / (_UPLOAD + secrets.token_hex(8))
        self.folder = self._home / "version"
        self.file = self.folder / MODEL_FILE
        # The lock tells `sweep` that the upload's process is alive. It is taken before `folder` exists.
        self._lock = FileLock(self._home / _LOCK_FILE, thread_local=False)
        try:
            self._home.mkdir(parents=True)
            self._lock.acquire()
            self.folder.mkdir()
        except BaseException:
            self.discard()
            raise

    def discard(self) -> None:
        """Remove whatever has not been published."""
        self._lock.release()
        _remove(self._home)


class Store:
    """The writing side of a repository."""

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._root = repository.root

    def new_upload(self, name: str) -> Upload:
        """Check that `name` can take a new version, and make a place to write it."""
        if problem := self._writable_contents(check_name(name)).problem:
            raise InvalidArgument(f"a new version of model {name!r} would not be served: {problem}")
        self.sweep()
        with storage_errors():
            return Upload(self._root)

    def publish(
        self, name: str, upload: Upload, at_least: int = 1, *, stage: bool = False, change: Change | None = None
    ) -> int:
        """Make an upload the model's next version, durably, and return its number."""
        folder = self._root / name
        with storage_errors():
            _sync(upload.file)
            with _locked(self._root):
                contents = _with_known_state(name, self._writable_contents(name))
                state = change(contents) if change else contents.state
                number = max(at_least, state.last_version + 1, *(old + 1 for old in contents.files))
                # A load request that brings its own policy may well store versions that the policy leaves out.
                policy = VersionPolicy() if change and state.policy else state.policy or contents.config.policy
                _check_next_version(name, number, policy)
                upload.file.rename(upload.folder / (contents.config.model_filename or MODEL_FILE))
                _sync(upload.folder)
                state = state.changed(identity=state.identity or secrets.token_hex(8), last_version=number)
                state = state.changed(staged=(*state.staged, number)) if stage else state.changed(unloaded=False)
                # Written first, so that a full disk refuses the whole change.
                draft = upload.folder.with_name(STATE_FILE)
                _write(draft, state)
                folder.mkdir(exist_ok=True)
                if stage:  # it must not be seen without its mark, even for a moment or after a crash
                    draft.replace(folder / STATE_FILE)
                    _sync(folder)
                upload.folder.rename(folder / str(number))
                if not stage:
                    draft.replace(folder / STATE_FILE)
                _announce(folder)
                _sync(self._root)
        return number

    def delete(self, name: str, number: int | None) -> None:
        """Remove one version, or the whole model. This is how a full disk is freed, so it must work on one."""
        folder, trash = self._root / name, self._root / (_TRASH + secrets.token_hex(8))
        self._writable_contents(name)
        self.sweep()
        with storage_errors(), ExitStack() as stack:
            # With no room to make the lock's file, nobody else holds the lock either.
            _if_room(lambda: stack.enter_context(_locked(self._root)))
            contents = self._writable_contents(name)
            if not is_folder(folder) or (number is not None and number not in contents.files):
                raise NotFound(f"model {name!r} or that version of it is already deleted")
            if number is None:
                _take_away(folder, trash)
                _sync(self._root)
            else:
                self._delete_version(folder, _with_known_state(name, contents), number, trash)
        _remove(trash)

    def update_state(self, name: str, change: Change, *, durable: bool) -> None:
        """Change a model's state. Unless the change must be `durable`, this works on a read-only model too."""
        location = self._repository.locate(name)
        if location is None:
            raise NotFound(f"model {name!r} has been deleted")
        path = self._repository.state_file(name, location)
        in_repository = path.parent == location
        if durable and not in_repository:
            raise ReadOnly(f"model {name!r} is read-only; serve it from a writable repository")
        with storage_errors():
            if not in_repository:
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with _locked(self._root if in_repository else path.parent):
                contents = _with_known_state(name, self._repository.read(name, location))
                state = change(contents).changed(last_version=max(contents.state.last_version, 0, *contents.files))
                if state != contents.state:
                    _replace_state(path, state)

    def sweep(self) -> None:
        """Remove what killed processes left behind."""
        with suppress(OSError):
            names = os.listdir(self._root)  # noqa: PTH208  (thousands of Paths would take far longer)
            for path in [self._root / name for name in names if name.startswith((_TRASH, _UPLOAD))]:
                if path.name.startswith(_TRASH):
                    _remove(path)
                elif (path / "version").exists() or path.stat().st_mtime < time.time() - 60:
                    with suppress(OSError), FileLock(path / _LOCK_FILE, blocking=False):
                        _remove(path)

    def _delete_version(self, folder: Path, contents: Contents, number: int, trash: Path) -> None:
        written = contents.state
        if number > written.last_version:  # first, so that not even a crash lets the number be given out again
            counted = written.changed(last_version=number)
            if _if_room(lambda: _replace_state(folder / STATE_FILE, counted)):
                written = counted
        version = folder / str(number)
        _take_away(version if is_folder(version) else contents.files[number].path, trash)
        _announce(folder)
        if (state := written.without(number)) != written:
            _remove(trash)  # which may make the room
            if not _if_room(lambda: _replace_state(folder / STATE_FILE, state)):
                logs.warning("no room to record a deletion", model=folder.name, version=number)

    def _writable_contents(self, name: str) -> Contents:
        location = self._repository.locate(name) or self._root / name
        if location.parent == self._repository.examples:
            raise ReadOnly(f"model {name!r} is a built-in example, and so read-only; use another name")
        if location != self._root / name or self._repository.is_one_model():
            raise ReadOnly(
                f"model {name!r} is read-only: only models kept as FOLDER/<name>/<version>/ can be changed, "
                "in a folder of models that `bytemill serve` was given"
            )
        return self._repository.read(name, location)


def _with_known_state(name: str, contents: Contents) -> Contents:
    """Refuse a change that would put a blank state in place of one that its owner can still repair."""
    if contents.state_is_unknown:
        raise InvalidArgument(f"model {name!r} cannot be changed: {contents.problem}")
    return contents


def _check_next_version(name: str, number: int, policy: VersionPolicy) -> None:
    if version_number(str(number)) is None:
        raise InvalidArgument(f"model {name!r} has run out of version numbers; delete it, or use another name")
    if not policy.lists(number):
        raise InvalidArgument(
            f"the version_policy of model {name!r} lists only {list(policy.specific or ())}, so version {number} "
            "would not be served; add it there first"
        )


def _if_room(step: Callable[[], object]) -> bool:
    """Take a step that a deletion can do without. False if the disk was too full for it."""
    try:
        step()
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        return False
    return True


def _take_away(path: Path, trash: Path) -> None:
    """Remove a file or folder from view at once or, if even a rename needs more room than there is, in place."""
    if not _if_room(lambda: path.rename(trash)):
        if path.is_symlink() or path.is_file():
            path.unlink()
        else:
            shutil.rmtree(path)


def _locked(folder: Path) -> FileLock:
    return FileLock(folder / _LOCK_FILE, timeout=_LOCK_SECONDS)


def _write(path: Path, state: ModelState) -> None:
    path.write_text(state.model_dump_json(exclude_defaults=True))
    _sync(path)


def _replace_state(path: Path, state: ModelState) -> None:
    draft = path.with_name(f".{path.name}.new")
    try:
        _write(draft, state)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    _announce(path.parent)


def _announce(folder: Path) -> None:
    """Make a change to a folder durable, and plain to every reader.

    Readers compare its modification time, which the kernel would leave alone for two changes within one clock tick.
    """
    now = time.time_ns()
    with suppress(PermissionError):  # another user's folder: readers look again within a second anyway
        os.utime(folder, ns=(now, now))
    _sync(folder)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()  # a link, or a bare file
    shutil.rmtree(path, ignore_errors=True)
