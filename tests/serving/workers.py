"""One worker's service inside the test's process, with a runner, a clock and callers that move only when told to."""

import asyncio
import functools
import inspect
from concurrent.futures import Executor, Future
from functools import partial

from bytemill.serving.call import Call
from bytemill.serving.clock import Clock
from bytemill.serving.engine import Engine
from bytemill.serving.repository.layout import Repository
from bytemill.serving.service import Service
from bytemill.serving.settings import Settings
from bytemill.serving.telemetry.ledger import Ledger


def in_event_loop(test):
    """Lets pytest run a test that is a coroutine function."""

    @functools.wraps(test)
    def run(*arguments, **fixtures):
        asyncio.run(test(*arguments, **fixtures))

    assert inspect.iscoroutinefunction(test)
    return run


async def settle():
    """Let everything happen that needs neither a thread nor time."""
    for _ in range(20):
        await asyncio.sleep(0)


async def until(condition):
    while not condition():
        await asyncio.sleep(0.002)


class HeldRunner(Executor):
    """While `holding`, what is submitted counts as running until the test calls `finish`."""

    def __init__(self):
        self.holding = False
        self.running = []

    def submit(self, function, *arguments):
        future = Future()
        self.running.append((future, function, arguments))
        if not self.holding:
            self._complete(-1)
        return future

    async def finish(self, index=0):
        self._complete(index)
        await settle()

    async def finish_all(self):
        while self.running:
            await self.finish()

    def _complete(self, index):
        future, function, arguments = self.running.pop(index)
        if future.set_running_or_notify_cancel():
            future.set_result(function(*arguments))


class HeldClock(Clock):
    def __init__(self):
        self._time = 0
        self._moved = asyncio.Event()

    def now(self):
        return self._time

    async def sleep_until(self, moment):
        while self._time < moment:
            await self._moved.wait()

    async def advance(self, *, milliseconds):
        self._time += milliseconds * 10**6
        self._moved.set()
        self._moved.clear()
        await settle()


class Caller:
    """The least that a transport can be. Its `outcome` becomes the outputs of each slice, or a `Failure`."""

    request_id, authorization, outcome = "test", None, None

    def __init__(self, clock):
        self._left = asyncio.Event()
        self.call = Call(self._left.wait, clock)

    @property
    def status(self):
        return self.outcome

    @property
    def reply_begun(self):
        return self.outcome is not None

    async def deliver(self, outcome):
        self.outcome = outcome

    refuse = deliver

    async def not_local_because(self):
        return None

    def log_fields(self):
        return {}

    async def leave(self):
        self._left.set()
        await settle()


class Worker:
    def __init__(self, repository, folder, **options):
        settings = Settings(repository=repository, cache_dir=folder / "cache", **{"threads": 1} | options)
        self.runner, self.clock = HeldRunner(), HeldClock()
        self.engine = Engine(
            settings, Repository(repository, None, folder), Ledger(1), runner=self.runner, clock=self.clock
        )
        self.service = Service(self.engine, local=True)

    async def prepare(self, name, *requests):
        """Load and plan, which happen on real threads. From then on the runner holds what it is given."""
        self.runner.holding = False
        for feeds in requests:
            await self.start(name, feeds).task
        self.runner.holding = True

    def start(self, name, *slices, timeout=0, named_in_body=False):
        caller = Caller(self.clock)
        caller.call.is_inference, caller.call.name = True, "" if named_in_body else name
        caller.call.allow(timeout)
        caller.call.request_bytes = sum(tensor.nbytes for feeds in slices for tensor in feeds.values())
        caller.task = asyncio.create_task(self.service.serve(caller, partial(self._answer, caller.call, name, slices)))
        return caller

    async def ask(self, name, *slices, **options):
        """Start a request, and let it get as far as it can."""
        caller = self.start(name, *slices, **options)
        await settle()
        return caller

    def running(self):
        """The model, the requests and the threads of each batch that is running."""
        batches = (arguments for _, _, arguments in self.runner.running)
        return [(batch.lane.resident.version.name, len(batch.works), threads) for batch, _, threads in batches]

    async def counts(self, name, version=1):
        await self.engine.ledger.catch_up()
        return self.engine.ledger.total((name, version))

    async def _answer(self, call, name, slices):
        self.engine.admit(call, 0)
        call.name = name
        return [await self.engine.run(call, feeds) for feeds in slices]
