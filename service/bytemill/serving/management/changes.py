"""Changing what is served: publishing, promoting, rolling back, deleting, loading and unloading."""

import asyncio
import filecmp
from collections.abc import AsyncIterable, AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from bytemill.errors import Error, InvalidArgument, LimitExceeded, UnsupportedModel
from bytemill.layers.operators import build_layer
from bytemill.serving.engine import Engine
from bytemill.serving.errors import NotFound, Unreadable
from bytemill.serving.management.signatures import rollout_warnings
from bytemill.serving.repository.catalog import Entry
from bytemill.serving.repository.interface import Interface
from bytemill.serving.repository.layout import Contents, read_version
from bytemill.serving.repository.state import ModelState
from bytemill.serving.repository.store import Change, Store, Upload, storage_errors
from bytemill.serving.repository.triton_config import CONFIG_FILE, TritonConfig
from bytemill.serving.repository.version import Version
from bytemill.serving.settings import format_size
from bytemill.serving.telemetry import logs
from bytemill.tensors import Array
from bytemill.wire.datatypes import with_datatype_names

_STAGED_UNLOADED = "the model is unloaded, so this version will not answer until a load or a promotion"


class Rollout(NamedTuple):
    """A version that was stored or promoted, or that was there already, and what its owner should know."""

    number: int
    warnings: list[str]
    changed: bool = True


class Management:
    """Every change goes to the repository first, from where all workers and servers learn of it.

    No change makes a version the default before it has loaded and passed its trial run.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._catalog = engine.catalog
        self._store = Store(engine.catalog.repository)

    async def put_layer(
        self, name: str, op: str, attributes: Mapping[str, Any], tensors: Mapping[str, Array], *, stage: bool = False
    ) -> Rollout:
        """Publish a one-layer model."""
        async with self._upload(name) as upload:
            with self._engine.residency.packing_for(name):
                await asyncio.to_thread(_save_layer, op, attributes, tensors, upload.file)
            return await self._roll_out(name, {1: upload}, stage)

    async def put_model(
        self, name: str, chunks: AsyncIterable[bytes], *, stage: bool = False, if_changed: bool = False
    ) -> Rollout:
        """Publish an ONNX file. With `if_changed`, not if that would only give the same bytes another number."""
        async with self._upload(name) as upload:
            with upload.file.open("wb") as file:
                async for chunk in chunks:
                    await asyncio.to_thread(file.write, chunk)
            if if_changed and (same := await self._holding(name, upload.file, stage)):
                return Rollout(same.number, [], changed=False)
            return await self._roll_out(name, {1: upload}, stage)

    async def promote(self, name: str, asked: str | None) -> Rollout:
        """Make a staged version the default: the one asked for, or the newest."""
        entry = self._entry(name)
        if asked is None and not entry.staged():
            raise InvalidArgument(f"model {name!r} has no staged version; store one with `bytemill push --stage`")
        number = (entry.staged()[-1] if asked is None else entry.find(asked)).number

        def promoted(contents: Contents) -> ModelState:
            if number not in contents.state.staged or number not in contents.files:
                raise InvalidArgument(f"version {number} of model {name!r} is not staged; roll back to it instead")
            if contents.problem or not (contents.state.policy or contents.config.policy).lists(number):
                reason = contents.problem or "its version_policy leaves it out"
                raise InvalidArgument(f"version {number} of model {name!r} would not be served: {reason}")
            return contents.state.promoted(number, contents.files)

        promoted(entry.contents)  # refuses before anything is loaded
        former = await self._in_use(name)
        target = await self._working(entry.versions[number])
        await self._update(name, promoted, durable=True)
        warnings = rollout_warnings(former, target)
        logs.info("promoted", model=name, version=number, warnings=warnings or None)
        return Rollout(number, warnings)

    async def roll_back(self, name: str, asked: str | None) -> int:
        """Make an earlier version the default, and reject those that took over after it."""
        entry = self._entry(name)
        if asked is not None and entry.find(asked) in entry.staged():
            raise InvalidArgument(f"version {asked} of model {name!r} is staged; promote it instead")
        number = (await (self._previous(entry) if asked is None else self._working(entry.find(asked)))).number
        # A version that arrives meanwhile is newer than the rollback, and is not rejected by it.
        await self._update(name, lambda contents: contents.state.rolled_back(number, entry.versions), durable=True)
        logs.info("rolled back", model=name, version=number)
        return number

    async def delete(self, name: str, asked: str | None) -> None:
        """Remove one version, or all."""
        entry = self._catalog.entry(name)
        number = None if asked is None else entry.find(asked).number
        await asyncio.to_thread(self._store.delete, name, number)
        self._catalog.refresh(name)
        logs.info("deleted", model=name, version=number)

    async def load(self, name: str, files: Mapping[int, bytes], config: TritonConfig) -> None:
        """Triton's load: publish `files`, under their own numbers if those are new, and serve the model now.

        What `config` states applies until the next load.
        """
        self._check_config(name, files, config)
        policy = config.policy if config.states_policy else None
        interface = None if config.interface == Interface() else config.interface

        def loaded(contents: Contents) -> ModelState:
            return contents.state.changed(unloaded=False, policy=policy, interface=interface)

        async with AsyncExitStack() as stack:
            uploads = {number: await stack.enter_async_context(self._upload(name)) for number in sorted(files)}
            for number, upload in uploads.items():
                await asyncio.to_thread(upload.file.write_bytes, files[number])
            if uploads:
                await self._roll_out(name, uploads, change=loaded)
        entry = self._entry(name)
        for version in entry.versions.values():
            if not version.file.problem:
                version.problem = version.retry_at = None
        planned = Entry(name, entry.location, entry.contents._replace(state=loaded(entry.contents)), entry.versions)
        version = await self._first_working(planned)
        await self._update(name, loaded, durable=False)
        await self._engine.check(version)  # an unloaded model's versions may have been freed again meanwhile
        logs.info("loaded", model=name, version=version.number, ignored_keys=config.ignored_keys or None)

    async def unload(self, name: str) -> None:
        """Stop serving a model and free its memory, until it is loaded or published again."""
        self._catalog.entry(name)
        await self._update(name, lambda contents: contents.state.changed(unloaded=True), durable=False)
        logs.info("unloaded", model=name)

    def _entry(self, name: str) -> Entry:
        """The model as it is on disk at this moment."""
        return self._catalog.read(name) or self._catalog.entry(name)  # which raises, if there is none

    async def _update(self, name: str, change: Change, *, durable: bool) -> None:
        await asyncio.to_thread(self._store.update_state, name, change, durable=durable)
        self._catalog.refresh(name)

    async def _tried(self, version: Version) -> Version:
        """A version once it has been loaded, or found broken. Raises if its files could not even be read."""
        if not version.is_broken:
            version.problem = None
            version = await self._engine.checked(version)
        if isinstance(version.problem, Unreadable):
            raise version.refusal()
        return version

    async def _working(self, version: Version) -> Version:
        if not version.file.problem:
            version.problem = version.retry_at = None  # it is asked for by name, so it gets another chance
        if (version := await self._tried(version)).problem:
            raise UnsupportedModel(
                f"version {version.number} of model {version.name!r} cannot serve: {version.problem}"
            )
        return version

    async def _first_working(self, entry: Entry) -> Version:
        if reason := entry.closed_because():
            raise UnsupportedModel(f"model {entry.name!r} is unavailable: {reason}")
        broken = None
        for offered in entry.offered():
            if (version := await self._tried(offered)).problem is None:
                return version
            broken = broken or version
        if broken is None:
            raise entry.no_default()
        refusal = broken.refusal()
        raise refusal if isinstance(refusal, LimitExceeded) else UnsupportedModel(str(refusal))

    async def _previous(self, entry: Entry) -> Version:
        current, _ = await self._engine.describe(entry.name, None)
        state = entry.contents.state
        earlier = [n for n in state.by_preference(entry.versions) if state.turn(n) < state.turn(current.number)]
        for number in earlier:
            if not state.is_rejected(number) and not (version := await self._tried(entry.versions[number])).problem:
                return version
        remedy = "; name one to go back to a version that was rejected" if any(map(state.is_rejected, earlier)) else ""
        raise InvalidArgument(
            f"model {entry.name!r} has no working version before {current.number} to roll back to{remedy}"
        )

    async def _in_use(self, name: str) -> Version | None:
        """The version whose inputs and outputs callers know: the default, or what it was before an unload."""
        with suppress(Error):
            for version in self._catalog.entry(name).defaults():
                if version.signature is None and version.problem is None:
                    version = await self._engine.checked(version, may_evict=False)
                if version.signature:
                    return version
        return None

    async def _holding(self, name: str, file: Path, stage: bool) -> Version | None:
        """The version that serves, or for `stage` one that is staged, if it has the bytes of `file`."""
        if (entry := self._catalog.read(name)) is None or entry.closed_because():
            return None
        for version in filter(None, [await self._in_use(name), *(entry.staged() if stage else ())]):
            with suppress(OSError):  # it has just been deleted
                if await asyncio.to_thread(filecmp.cmp, file, version.file.path, shallow=False):
                    return version
        return None

    def _check_config(self, name: str, files: Mapping[int, bytes], config: TritonConfig) -> None:
        """Refuse a load request's configuration if it cannot be honoured, before anything is stored."""
        if config.other_backend:
            raise InvalidArgument(f"config {config.other_backend}")
        entry = self._catalog.read(name)
        present = entry.versions if entry else {}
        if files and not any(map(config.policy.lists, [*files, *present])):
            raise NotFound(f"the version_policy of model {name!r} matches no version")
        chosen = {version.file.path.name for version in present.values()}
        if config.model_filename and present and not files and config.model_filename not in chosen:
            raise InvalidArgument(f"a load cannot choose another default_model_filename; set it in {CONFIG_FILE}")

    async def _roll_out(
        self, name: str, uploads: Mapping[int, Upload], stage: bool = False, change: Change | None = None
    ) -> Rollout:
        """Publish each upload under at least its number, once all have been checked. Gives the last one's result."""
        former = await self._in_use(name)
        checked = {at_least: await self._check(name, upload) for at_least, upload in uploads.items()}
        for at_least, version in checked.items():
            with self._catalog.expecting(version):
                number = await asyncio.to_thread(
                    self._store.publish, name, uploads[at_least], at_least, stage=stage, change=change
                )
            warnings = rollout_warnings(former, version)
            with suppress(Error):
                if stage and self._catalog.entry(name).contents.state.unloaded:
                    warnings.append(_STAGED_UNLOADED)
            logs.info("staged" if stage else "published", model=name, version=number, warnings=warnings or None)
        return Rollout(number, warnings)

    @asynccontextmanager
    async def _upload(self, name: str) -> AsyncIterator[Upload]:
        upload = await asyncio.to_thread(self._store.new_upload, name)
        try:
            with storage_errors():
                yield upload
        finally:
            self._engine.residency.drop_upload(upload.file)
            await asyncio.to_thread(upload.discard)

    async def _check(self, name: str, upload: Upload) -> Version:
        """Load an upload as a request would, under the same budget."""
        version = Version(name, 0, read_version(upload.folder, TritonConfig()), uploaded=True)
        if version.file.size > (limit := self._engine.settings.max_model_size):
            raise LimitExceeded(
                f"the model has {version.file.size} bytes, but --max-model-size is {format_size(limit)}"
            )
        await self._engine.check(version)
        if version.problem:
            raise type(version.problem)(str(version.problem).replace(str(upload.file), "the uploaded file"))
        return version


def _save_layer(op: str, attributes: Mapping[str, Any], tensors: Mapping[str, Array], path: Path) -> None:
    try:
        build_layer(op, attributes, tensors).save(path)
    except InvalidArgument as error:
        if "_dtype" in str(error):  # those attributes do take NumPy's names
            raise
        raise InvalidArgument(with_datatype_names(str(error))) from None
