"""What every request passes through: its id, the API key, the way to its route, and the one handler of errors."""

import asyncio
import re
import time

from starlette.types import ASGIApp, Receive, Scope, Send

from bytemill.http.access import Access
from bytemill.http.exchange import Exchange, WriteWhole
from bytemill.http.inference import Inference
from bytemill.http.statuses import Refusal, WrongMethod, refusal_for
from bytemill.serving import logs
from bytemill.serving.call import Call
from bytemill.serving.engine import Engine
from bytemill.serving.errors import Unavailable
from bytemill.serving.ledger import ERROR_SLOTS, NO_MODEL

EXCHANGE = "bytemill.exchange"  # the scope's key under which FastAPI's routes find it
_INFER = re.compile(r"/v2/models/([^/]+)(?:/versions/([^/]+))?/infer")
# Under overload, a line for each refusal would cost more than the refusal. The metrics count them all.
_REFUSALS_LOGGED_A_SECOND = 20


class Gateway:
    """What the connection calls. It answers inference itself, and hands the other routes to `app`."""

    def __init__(self, app: ASGIApp, engine: Engine, access: Access) -> None:
        self._app = app
        self._engine = engine
        self._access = access
        self._inference = Inference(engine)
        self._log_all = engine.settings.access_log
        self._second = self._logged = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send, write_whole: WriteWhole) -> None:
        exchange = Exchange(scope, receive, send, write_whole)
        call = Call(exchange.departure)
        logs.request_id.set(exchange.id.decode())
        infer = _INFER.fullmatch(scope["path"])
        try:
            self._access.check_use(exchange)
            if infer is None:
                await self._app({**scope, EXCHANGE: exchange}, receive, exchange.send)
            elif scope["method"] == "POST":
                await self._inference.answer(exchange, infer[1], infer[2], call)
            else:
                raise WrongMethod(scope["method"], "POST")
        except (Exception, asyncio.CancelledError) as error:
            refusal = _refusal(error)
        else:
            if self._log_all:
                _log(exchange, call, None)
            return
        if not exchange.status:
            self._count(call, infer, refusal)
            await exchange.refuse(refusal)
        if self._log_all or self._may_log():
            _log(exchange, call, refusal)

    def _count(self, call: Call, infer: re.Match[str] | None, refusal: Refusal) -> None:
        ledger = self._engine.ledger
        if infer:
            key = call.version.key if call.version else self._engine.key_for(infer[1], infer[2])
            call.record_failure(ledger, key, refusal.cause)
        else:
            ledger.row(NO_MODEL)[ERROR_SLOTS[refusal.cause]] += 1

    def _may_log(self) -> bool:
        if (second := int(time.monotonic())) != self._second:
            self._second, self._logged = second, 0
        self._logged += 1
        return self._logged <= _REFUSALS_LOGGED_A_SECOND


def _refusal(error: BaseException) -> Refusal:
    if isinstance(error, asyncio.CancelledError):  # only a shutdown cancels requests
        error = Unavailable("the server stopped before this request was done; try another replica")
    refusal = refusal_for(error)
    if refusal.cause == "internal":
        logs.fault("unexpected failure", error)
    # Frames and the futures in them refer to each other, and would keep tensors alive until a collection.
    error.__traceback__ = None
    return refusal


def _log(exchange: Exchange, call: Call, refusal: Refusal | None) -> None:
    scope, version = exchange.scope, call.version
    logs.info(
        "request",
        method=scope["method"],
        path=scope["path"][:300],
        status=exchange.status,
        ms=round(call.elapsed / 1e6, 3),
        client=scope["client"] and scope["client"][0],
        model=version and version.name,
        version=version and version.number,
        id=call.id and call.id[:200],
        error=refusal and refusal.message[:1000],
    )
