"""FastAPI's router and route, made to take each request through the service."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn, TypeVar, cast

from fastapi import APIRouter
from fastapi.routing import APIRoute
from pydantic import BaseModel
from starlette.routing import Match
from starlette.types import Receive, Scope, Send

from bytemill.http.compression import compress, reply_coding
from bytemill.http.context import EXCHANGE
from bytemill.http.exchange import Exchange, Reply
from bytemill.http.refusals import PROTOCOL_ERRORS, ErrorForm
from bytemill.serving.errors import NoRoute, WrongMethod

BYTES = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}

Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])


@dataclass(frozen=True)
class Body:
    """A decorator that describes a route's body. Routes read their own bodies, so FastAPI cannot tell.

    The body is JSON that fits `schema`, which binary `tensors` may follow, or else a `file`.
    """

    schema: type[BaseModel] | None = None
    examples: Mapping[str, object] | None = None
    tensors: bool = False
    file: bool = False
    required: bool = True

    def __call__(self, endpoint: Endpoint) -> Endpoint:
        vars(endpoint)["body"] = self
        return endpoint


class Router(APIRouter):
    """FastAPI's router, with what the service must know of its routes.

    `errors` is the form of their refusals, and `public` routes need no token. The pages that --cors-origin allows may
    call `cross_origin` routes, as they may public and inference ones.

    `inference` routes count in a model's metrics, and skip FastAPI's solving of dependencies, which takes longer than a
    small model does. Each is called as `await endpoint(engine, exchange)` for a `Reply`. The `{name}` and `{version}`
    of the path are then in `exchange.call`.
    """

    takes = Body

    def __init__(
        self,
        *,
        errors: ErrorForm = PROTOCOL_ERRORS,
        public: bool = False,
        inference: bool = False,
        cross_origin: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(route_class=Route, **options)
        self.errors = errors
        self.public = public
        self.inference = inference
        self.cross_origin = cross_origin or public or inference

    def add_api_route(self, *arguments: Any, **options: Any) -> None:
        super().add_api_route(*arguments, **options)
        route = cast(Route, self.routes[-1])
        route.router, route.body = self, getattr(route.endpoint, "body", None)
        if "GET" in route.methods:
            route.methods.add("HEAD")


class Route(APIRoute):
    """A route of a `Router`."""

    router: Router
    body: Body | None
    methods: set[str]

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        """As FastAPI's, in a fraction of the time, since every parameter of our paths is text."""
        found = self.path_regex.fullmatch(scope["path"].removeprefix(scope.get("root_path", "")))
        if not found or scope["type"] != "http":
            return Match.NONE, {}
        match = Match.FULL if scope["method"] in self.methods else Match.PARTIAL
        return match, {"route": self, "endpoint": self.endpoint, "path_params": found.groupdict()}

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        """FastAPI calls this for the first route that matches a request, or else the first with its path."""
        router, service = self.router, scope["app"].state.service
        exchange = Exchange(service, scope, receive, send, router.errors, self.path)
        if router.inference:
            call, parameters = exchange.call, scope["path_params"]
            call.is_inference, call.name, call.asked = True, parameters.get("name", ""), parameters.get("version")
        if scope["method"] not in self.methods:
            answer = partial(_wrong_method, scope)
        elif router.inference:
            answer = partial(self._infer, exchange)
        else:
            answer = partial(super().handle, {**scope, EXCHANGE: exchange}, receive, exchange.send)
        await service.serve(exchange, answer, public=router.public)

    async def _infer(self, exchange: Exchange) -> Reply:
        call, engine = exchange.call, exchange.service.engine
        reply: Reply = await self.endpoint(engine, exchange)
        if coding := reply_coding(exchange.headers.get(b"accept-encoding"), reply.body):
            began = call.clock.now()
            reply.body = await call.run_in(engine.codec, compress, reply.body, coding)
            reply.headers = (*reply.headers, (b"content-encoding", coding))
            call.spent("encode", began)
        call.response_bytes = len(reply.body)
        reply.headers = (*reply.headers, *call.reply_headers())
        return reply


async def no_route(scope: Scope, receive: Receive, send: Send) -> None:
    """What FastAPI calls for a path that no route has."""

    async def refuse() -> NoReturn:
        raise NoRoute(f"there is no route {scope['path'][:200]!r}; /docs lists the routes")

    if scope["type"] == "http":
        service = scope["app"].state.service
        await service.serve(Exchange(service, scope, receive, send, PROTOCOL_ERRORS, None), refuse)


def routes_for(scope: Scope) -> list[Route]:
    """The routes that have a request's path, whatever their methods, in the order in which they are tried."""
    return [
        route for route in scope["app"].routes if isinstance(route, Route) and route.matches(scope)[0] != Match.NONE
    ]


async def _wrong_method(scope: Scope) -> Any:
    allowed = {method for route in routes_for(scope) for method in route.methods}
    raise WrongMethod(scope["method"], ", ".join(sorted(allowed)))
