"""Changing what is served: publishing, deleting, rolling back, loading and unloading."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from bytemill.errors import InvalidArgument, LimitExceeded, UnsupportedModel
from bytemill.layers.operators import build_layer
from bytemill.serving import logs
from bytemill.serving.engine import Engine
from bytemill.serving.errors import Unavailable
from bytemill.serving.repository.catalog import Entry, Version
from bytemill.serving.repository.layout import read_version
from bytemill.serving.repository.store import Store, Upload, storage_errors
from bytemill.serving.repository.triton_config import TritonConfig, VersionPolicy
from bytemill.serving.settings import format_size
from bytemill.tensors import Array


class Management:
    """Every change goes to the repository first, from where all workers and servers learn of it."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._catalog = engine.catalog
        self._store = Store(engine.catalog.repository)

    async def put_layer(self, name: str, op: str, attributes: Mapping[str, Any], tensors: Mapping[str, Array]) -> int:
        """Publish a one-layer model, and return its version."""
        async with self._upload(name) as upload:
            with storage_errors(), self._engine.residency.packing_for(name):
                await asyncio.to_thread(lambda: build_layer(op, attributes, tensors).save(upload.file))
            return await self._publish(name, upload, await self._check(name, upload))

    async def put_model(self, name: str, chunks: AsyncIterable[bytes]) -> int:
        """Publish an ONNX file, and return its version."""
        async with self._upload(name) as upload:
            with storage_errors(), upload.file.open("wb") as file:
                async for chunk in chunks:
                    await asyncio.to_thread(file.write, chunk)
            return await self._publish(name, upload, await self._check(name, upload))

    async def delete(self, name: str, asked: str | None) -> None:
        """Remove one version, or all."""
        entry = self._catalog.entry(name)
        number = None if asked is None else entry.find(asked).number
        await asyncio.to_thread(self._store.delete, name, number)
        self._catalog.read(name)
        logs.info("deleted", model=name, version=number)

    async def roll_back(self, name: str, asked: str | None) -> int:
        """Make an earlier version the default, until a newer one than all present arrives."""
        entry = self._catalog.entry(name)
        if asked is None:
            target = await self._previous(entry)
        else:
            await self._engine.check(target := entry.find(asked))
            if target.problem:
                raise UnsupportedModel(f"version {asked} of model {name!r} cannot serve: {target.problem}")
        await self._update(name, durable=True, rollback_to=target.number, rollback_from=max(entry.versions))
        logs.info("rolled back", model=name, version=target.number)
        return target.number

    async def load(self, name: str, files: Mapping[int, bytes], policy: VersionPolicy | None) -> None:
        """Triton's load: publish `files`, under their own numbers if those are new, and serve the model now."""
        await self._publish_files(name, files)
        for version in self._catalog.entry(name).versions.values():
            if not version.file.problem:
                version.problem = None
        await self._update(name, durable=False, unloaded=False, policy=policy)
        try:
            version = await self._engine.load(name)
        except Unavailable as error:
            raise UnsupportedModel(str(error)) from None
        logs.info("loaded", model=name, version=version.number)

    async def unload(self, name: str) -> None:
        """Stop serving a model and free its memory, until it is loaded or published again."""
        self._catalog.entry(name)
        await self._update(name, durable=False, unloaded=True)
        logs.info("unloaded", model=name)

    async def _update(self, name: str, *, durable: bool, **changes: object) -> None:
        await asyncio.to_thread(self._store.update_state, name, durable=durable, **changes)
        self._catalog.read(name)

    async def _previous(self, entry: Entry) -> Version:
        current, _ = await self._engine.describe(entry.name, None)
        for version in reversed(entry.versions.values()):
            if version.number < current.number and version.problem is None:
                await self._engine.check(version)
                if version.problem is None:
                    return version
        raise InvalidArgument(f"model {entry.name!r} has no working version before {current.number} to roll back to")

    async def _publish_files(self, name: str, files: Mapping[int, bytes]) -> None:
        """All are checked before any is published."""
        async with AsyncExitStack() as stack:
            checked = []
            for number, content in sorted(files.items()):
                upload = await stack.enter_async_context(self._upload(name))
                with storage_errors():
                    await asyncio.to_thread(upload.file.write_bytes, content)
                checked.append((upload, await self._check(name, upload), number))
            for upload, version, number in checked:
                await self._publish(name, upload, version, number)

    @asynccontextmanager
    async def _upload(self, name: str) -> AsyncIterator[Upload]:
        upload = await asyncio.to_thread(self._store.new_upload, name)
        try:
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

    async def _publish(self, name: str, upload: Upload, version: Version, at_least: int = 1) -> int:
        with self._catalog.expecting(version):
            number = await asyncio.to_thread(self._store.publish, name, upload, at_least)
        logs.info("published", model=name, version=number)
        return number
