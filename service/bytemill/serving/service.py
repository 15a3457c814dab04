"""A request's whole life, whichever transport brought it.

A transport makes a `Call`, and hands `Service.serve` a coroutine function that works out the reply. That function reads
the body after `Engine.admit`, and runs the model with `Engine.run`. Around it, `serve` checks access, counts the
request, turns any exception into a refusal, gives back whatever the call holds, and writes the trace and the log.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Protocol, TypeVar

from bytemill.serving.access import Access, Credentials, unauthorized
from bytemill.serving.call import Call
from bytemill.serving.engine import Engine
from bytemill.serving.errors import CallerLeft, Unavailable
from bytemill.serving.failures import Failure, failure_of
from bytemill.serving.limits import Limit
from bytemill.serving.management.changes import Management
from bytemill.serving.management.upkeep import keep_up
from bytemill.serving.telemetry import logs
from bytemill.serving.telemetry.ledger import ERROR_SLOTS, NO_MODEL
from bytemill.serving.telemetry.trace_settings import SpanFacts, wanted_exporters

if TYPE_CHECKING:
    from bytemill.serving.telemetry.tracing import Tracer

# Under overload, a line for each refusal would cost more than the refusal. The metrics count them all.
_REFUSALS_LOGGED_A_SECOND = 20

R = TypeVar("R")
R_contra = TypeVar("R_contra", contravariant=True)


class Caller(Credentials, Protocol[R_contra]):
    """A transport's side of one request. The type's parameter is the transport's own form of a reply."""

    call: Call
    request_id: str

    @property
    def status(self) -> object:
        """None until the reply begins. From then on it is too late to send a refusal."""

    async def deliver(self, reply: R_contra) -> None:
        """Send the reply. The request keeps its place in the queue until this returns."""

    async def refuse(self, failure: Failure) -> None:
        """Send an error in place of the reply."""

    def log_fields(self) -> dict[str, object]:
        """What the log says of the request in the transport's terms, such as its path and status."""

    def span_facts(self) -> SpanFacts:
        """The same for a trace."""


class Service:
    """One worker, as its transports see it. `local` says whether the server listens on loopback alone."""

    def __init__(self, engine: Engine, *, local: bool) -> None:
        self.engine = engine
        self.request_limit = Limit(engine.settings.max_request_size, "--max-request-size")
        self.access = Access(engine.settings, local)
        self._management = Management(engine)
        self._log_all = engine.settings.access_log
        self._second = self._logged = 0
        self._tracer = _start_tracer()
        self._upkeep: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Preload models and follow the repository in the background, for as long as requests are served."""
        upkeep = self._start_upkeep()
        try:
            yield
        finally:
            upkeep.cancel()

    def flush(self) -> None:
        """Send the last traces, once no more requests will be answered."""
        if self._tracer is not None:
            self._tracer.close()

    async def management_for(self, caller: Credentials) -> Management:
        """The only way to change what is served, so that no route can forget to check who asks."""
        await self.access.check_management(caller)
        return self._management

    async def serve(self, caller: Caller[R], answer: Callable[[], Awaitable[R]], *, public: bool = False) -> None:
        """Take one request from its headers to its reply or refusal. A `public` one needs no token."""
        call, engine = caller.call, self.engine
        if self._upkeep is None:  # an app that is mounted in another is never told that its server has started
            self._start_upkeep()
        logs.request_id.set(caller.request_id)
        if self._tracer is not None and not public:  # health checks would drown the traces
            call.timeline = []
        failure = None
        try:
            try:
                if not (public or self.access.allows_use(caller)):
                    raise unauthorized(caller, "API key")
                reply = await answer()
            finally:
                engine.release(call)  # a client that reads slowly must not keep a model in memory
            self._count(call)  # before the reply, so that whoever has an answer finds it counted
            await caller.deliver(reply)
        except Exception as error:
            failure = self._failed(caller, error)
        except asyncio.CancelledError:
            if not engine.admission.closed:  # some servers cancel a request when its client leaves
                self._report(caller, self._failed(caller, CallerLeft("the request was cancelled")))
                raise
            stopped = Unavailable("the server stopped before this request was done; try another replica")
            failure = self._failed(caller, stopped)
        finally:
            call.close()
        if failure is not None and caller.status is None:
            await caller.refuse(failure)
        self._report(caller, failure)

    def _start_upkeep(self) -> asyncio.Task[None]:
        self._upkeep = asyncio.create_task(keep_up(self.engine))
        return self._upkeep

    def _failed(self, caller: Caller[R], error: BaseException) -> Failure:
        failure = failure_of(error)
        if caller.status is None:  # or else it has been counted as answered
            self._count(caller.call, failure.cause)
        return failure

    def _count(self, call: Call, cause: str | None = None) -> None:
        engine = self.engine
        if call.is_inference:
            key = call.version.key if call.version else engine.key_for(call.name, call.asked)
            call.record(engine.ledger.row(key), cause)
        elif cause:
            engine.ledger.row(NO_MODEL)[ERROR_SLOTS[cause]] += 1

    def _report(self, caller: Caller[R], failure: Failure | None) -> None:
        trace_id = None
        if self._tracer is not None and caller.call.timeline is not None:
            trace_id = self._tracer.record(caller.call, caller.span_facts(), caller.request_id, failure)
        if self._log_all or (failure is not None and self._may_log_refusal()):
            fields = {**caller.log_fields(), "ms": round(caller.call.elapsed / 1e6, 3), **caller.call.figures()}
            logs.info("request", **fields, trace_id=trace_id, error=failure and failure.message[:1000])

    def _may_log_refusal(self) -> bool:
        if (second := int(time.monotonic())) != self._second:
            self._second, self._logged = second, 0
        self._logged += 1
        return self._logged <= _REFUSALS_LOGGED_A_SECOND


def _start_tracer() -> "Tracer | None":
    """A cluster may set the variables for all of its pods, so neither they nor a missing extra may stop the server."""
    if not (exporters := wanted_exporters()):
        return None
    try:
        from bytemill.serving.telemetry.tracing import Tracer

        return Tracer(exporters)
    except ImportError as error:
        logs.warning("no traces are sent, because Bytemill was installed without its extra [tracing]", error=str(error))
    except Exception as error:  # the SDK raises many kinds, for a timeout that is no number or a missing certificate
        logs.warning("no traces are sent, because an OTEL_ variable cannot be used", error=str(error))
    return None
