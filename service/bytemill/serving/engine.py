"""One worker's models: from a name and tensors to outputs."""

import asyncio
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from bytemill.errors import Error, UnsupportedModel
from bytemill.inputs.description import Kinds
from bytemill.inputs.labels import ClassNames
from bytemill.inputs.options import DEFAULT_OPTIONS, RunOptions
from bytemill.runtime import Model, PackedCache
from bytemill.runtime.model import Feeds
from bytemill.runtime.work import Limits, Work
from bytemill.serving.call import Call
from bytemill.serving.clock import Clock
from bytemill.serving.cuts import CutLog
from bytemill.serving.directory import Directory
from bytemill.serving.errors import NotFound, StillChanging, Unavailable, Unreadable
from bytemill.serving.pacing import ForOneTurn
from bytemill.serving.repository.catalog import Catalog
from bytemill.serving.repository.layout import Repository
from bytemill.serving.repository.text_files import read_labels
from bytemill.serving.repository.version import Signature, Version
from bytemill.serving.scheduling.admission import Admission
from bytemill.serving.scheduling.loading import load_version
from bytemill.serving.scheduling.residency import Residency
from bytemill.serving.scheduling.scheduler import Scheduler
from bytemill.serving.settings import ALL_MODELS, Settings
from bytemill.serving.telemetry.ledger import NO_MODEL, Count, Gauge, Key, Ledger
from bytemill.tensors import Tensors

_NOT_INFERENCE = "/"  # other requests are admitted as one more model, under a name that none can have
_MAX_IMAGES = 1024  # all their headers are read before a request's cost is known


class Engine:
    """Holds the parts of a worker together. `asked`, wherever it appears, is a version as a URL names it, or None.

    `runner` runs the batches, and is by default a pool of threads.
    """

    def __init__(
        self,
        settings: Settings,
        repository: Repository,
        ledger: Ledger,
        *,
        runner: Executor | None = None,
        clock: Clock | None = None,
    ) -> None:
        share = settings.per_worker
        self.clock = clock or Clock()
        # For decoding and encoding large bodies. That holds the GIL, so more threads would only slow the event loop.
        # The second keeps one huge body from holding up all the others.
        self.codec = ThreadPoolExecutor(2, "codec")
        self._planners = ThreadPoolExecutor(4, "plan")  # for tracing a new shape, and for reading files' headers
        self.limits = Limits(
            settings.check_cost, settings.max_texts, _MAX_IMAGES, settings.max_image_pixels, settings.truncate
        )
        self.settings = settings
        self.ledger = ledger
        self.draining = False
        self.admission = Admission(share(settings.max_queue), share(settings.max_queue_size), ledger)
        cache = PackedCache(settings.cache_dir, settings.cache_size)
        has_prompts = settings.prompt or settings.default_prompt  # otherwise the disk need not answer yet
        overrides = settings.overrides(bool(has_prompts) and not settings.sources and repository.is_one_model())
        load = partial(load_version, cache=cache, request_limit=settings.request_limit, overrides=overrides)
        self.residency = Residency(share(settings.memory_budget), ledger, load)
        self.catalog = Catalog(repository, self.residency.drop)
        self._chosen = ForOneTurn[Version]()
        self._cuts = CutLog()
        self.directory = Directory(self.catalog, settings.default_model)
        self._scheduler = Scheduler(settings, self.residency, ledger, runner, self.clock)

    @property
    def ready(self) -> bool:
        """Whether every worker can serve the models of --preload and --pin, and this one is not stopping."""
        return not self.draining and all(self.ledger.every_worker(Gauge.READY))

    def choose(self, name: str, asked: str | None, *, patient: bool = False) -> Version:
        """The version that a request gets now. It may yet fail to load.

        A version that was copied into the folder is packed in the background while the one before it serves,
        unless the caller is `patient`.
        """
        entry = self.catalog.entry(name)
        candidates = entry.candidates(asked)
        broken = None
        for version in candidates:
            superseded = version is not entry.versions[version.number]
            if version.is_broken or (superseded and not self.residency.holds(version)):
                broken = broken or version
                continue
            unproven = version.signature is None and not (patient or entry.is_announced(version))
            if unproven and (serving := next(filter(self.residency.holds, candidates), None)):
                if version.problem is None:
                    self.residency.load_in_background(version)
                return serving
            if version.problem:  # its files could not be read, which is no reason to answer with an older version
                raise version.refusal()
            if asked is None and self.settings.pin and {name, ALL_MODELS}.intersection(self.settings.pin):
                self.residency.pinned[name] = version
            return version
        raise broken.refusal() if broken else entry.no_default()

    def key_for(self, name: str, asked: str | None) -> Key:
        """Where to count a request that was refused early. Only a name in the repository becomes a label."""
        try:
            entry = self.catalog.entry(name)
        except (NotFound, Unreadable):
            return NO_MODEL
        with suppress(Error):
            if candidates := list(entry.candidates(asked)):
                return next((version for version in candidates if not version.is_broken), candidates[0]).key
        return name, 0

    async def labels(self, call: Call) -> dict[str, ClassNames]:
        """The class names of the outputs: those in the model's file, unless a `label_filename` overrules them."""
        model = await self.open(call)
        named = model.labels.by_output(model.outputs) if model.labels else {}
        with suppress(NotFound):  # deleted while its request ran
            entry = self.catalog.entry(call.name)
            if files := entry.interface.label_files:
                named |= await asyncio.to_thread(
                    lambda: {output: ClassNames(read_labels(entry.location, file)) for output, file in files.items()}
                )
        return named

    async def describe(self, name: str, asked: str | None) -> tuple[Version, Signature]:
        """The version that serves, and its inputs and outputs. This loads it only if it never has been."""
        while (version := self.choose(name, asked)).signature is None:
            await self.check(version, may_evict=False)
        return version, version.signature

    async def load(self, name: str) -> Version:
        """Bring a model's default version into memory."""
        while True:
            version = self.choose(name, None, patient=True)
            await self.check(version)
            if version.problem is None:
                return version

    async def check(self, version: Version, *, may_evict: bool = True) -> None:
        """Load a version, for a signature or a problem. Unless it `may_evict`, it stays only if there is free room."""
        resident = self.residency.claim(version, may_evict=may_evict)
        try:
            await asyncio.shield(resident.loading)
        finally:
            self.residency.release(resident)

    async def checked(self, version: Version, *, may_evict: bool = True) -> Version:
        """As `check`. If the version's files change meanwhile, this returns what they hold then, also checked."""
        await self.check(version, may_evict=may_evict)
        while isinstance(version.problem, StillChanging):
            entry = self.catalog.read(version.name)
            newer = entry.versions.get(version.number) if entry else None
            if newer is None or newer is version or newer.problem:
                break
            await self.check(version := newer, may_evict=may_evict)
        return version

    def admit(self, call: Call, size: int) -> None:
        """Give a request its place in the queue, or refuse it, before its body of `size` bytes is read."""
        call.ticket = self.admission.admit(call.name if call.is_inference else _NOT_INFERENCE, size)

    async def open(self, call: Call) -> Model:
        """The model that answers this call, loaded if need be. It stays the same, and in memory, until `release`.

        If the chosen version fails to load, the next choice is tried.
        """
        while call.resident is None or call.resident.model is None:
            assert call.ticket is not None, "a request is admitted before it may load a model"
            if not ((version := self._chosen.get(key := (call.name, call.asked))) and self.residency.holds(version)):
                version = self._chosen.keep(key, self.choose(*key))
            call.version = version
            call.ticket.move_to(call.name)
            call.claimed_size = call.request_bytes
            resident = call.resident = self.residency.claim(version, call.claimed_size)
            row = self.ledger.row(version.key)
            if resident.model is None:
                row[Count.MISSES] += 1
                began = self.clock.now()
                try:
                    await call.result_of(asyncio.shield(resident.loading))
                finally:
                    call.spent("load", began)
                if resident.model is None:
                    self.release(call)
            else:
                row[Count.HITS] += 1
        return call.resident.model

    async def open_wanted(self, call: Call, wanted: str | None, kinds: Kinds, fallback: Kinds = ()) -> Model:
        """As `open`, for a request that names its model loosely or not at all. See `Directory.resolve`."""
        call.name = await self.directory.resolve(wanted, kinds, fallback)
        try:
            return await self.open(call)
        except NotFound:
            if self.key_for(call.name, None) != NO_MODEL:
                raise
            raise await self.directory.not_found(wanted, (*kinds, *fallback)) from None

    async def run(
        self, call: Call, feeds: Feeds, options: RunOptions = DEFAULT_OPTIONS, reply_bytes: int = 0
    ) -> Tensors:
        """Run the call's model, within the limits on one request's work and memory."""
        model = await self.open(call)
        resident = call.resident
        assert resident is not None
        try:
            work = model.work(feeds, options, self.limits)
            if not work.is_planned:
                began = self.clock.now()
                await call.run_in(self._planners, work.plan)
                if work.decodes:
                    call.spent("decode", began)
            outputs = await self.complete(call, work, reply_bytes)
        except UnsupportedModel as error:  # the model's fault, and so not to be counted as the caller's
            name, number = resident.version.key
            raise Unavailable(f"model {name!r} version {number} failed: {error}") from None
        except Error:
            self.residency.recount(resident)  # any new plans stay, and no run may have counted them
            raise
        if work.truncated and model.text_front_end:
            self._cuts.note(call.name, work.truncated, model.text_front_end.settings.max_tokens, self.clock.now())
        return outputs

    async def complete(self, call: Call, work: Work, reply_bytes: int = 0) -> Tensors:
        """Do work for the model that the call has opened, in the turns that the scheduler gives it.

        What it holds and the reply count against the queue's limit from now, so no overload is found after the work.
        """
        assert call.resident is not None
        if held := work.held_bytes + reply_bytes:
            call.hold(call.request_bytes + held)
        await self._scheduler.run(call.resident, work, call)
        outcome, work.outcome = work.outcome, {}  # an error's frames refer to the work, and would make a cycle
        if not isinstance(outcome, dict):
            raise outcome or AssertionError("a work ended with no outcome")
        call.items += work.items
        call.tokens += work.tokens
        call.truncated += work.truncated
        return outcome

    def release(self, call: Call) -> None:
        """Let the call's model be evicted again."""
        if call.resident is not None:
            self.residency.release(call.resident, call.claimed_size)
            call.resident = None
