"""The ASGI app. It finds each request's route in the table, and hands the request to the service."""

from functools import partial

from starlette.types import ASGIApp, Receive, Scope, Send

from bytemill.http.compression import compress, reply_coding
from bytemill.http.context import EXCHANGE
from bytemill.http.exchange import Exchange, Reply
from bytemill.http.routing import Route, RouteTable, path_of
from bytemill.serving.errors import NoRoute, WrongMethod
from bytemill.serving.service import Service


class Gateway:
    """Calls the inference routes itself, and leaves the other routes and the lifespan to `fastapi`."""

    def __init__(self, service: Service, table: RouteTable, fastapi: ASGIApp) -> None:
        self._service = service
        self._table = table
        self._fastapi = fastapi

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._fastapi(scope, receive, send)
            return
        method, path = scope["method"], path_of(scope)
        route, parameters = self._table.find(method, path)
        exchange = Exchange(self._service, scope, receive, send, route)
        if route and route.router.inference:
            call = exchange.call
            call.is_inference, call.name, call.asked = True, parameters.get("name", ""), parameters.get("version")
        answer = partial(self._answer, exchange, route, path, receive)
        await self._service.serve(exchange, answer, public=route is not None and route.router.public)

    async def _answer(self, exchange: Exchange, route: Route | None, path: str, receive: Receive) -> Reply | None:
        scope, call, engine = exchange.scope, exchange.call, self._service.engine
        if route is None:
            raise NoRoute(f"there is no route {path[:200]!r}; /docs lists the routes")
        if scope["method"] not in route.methods:
            raise WrongMethod(scope["method"], ", ".join(self._table.methods_for(path)))
        if not call.is_inference:
            await self._fastapi({**scope, EXCHANGE: exchange}, receive, exchange.send)
            return None
        reply: Reply = await route.declared.endpoint(engine, exchange)
        if coding := reply_coding(exchange.headers.get(b"accept-encoding"), reply.body):
            began = call.clock.now()
            reply.body = await call.run_in(engine.codec, compress, reply.body, coding)
            reply.headers = (*reply.headers, (b"content-encoding", coding))
            call.encoded(began)
        call.response_bytes = len(reply.body)
        reply.headers = (*reply.headers, *call.reply_headers())
        return reply
