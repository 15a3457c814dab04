"""The route table. A route is declared once, on a `Router`, and both the gateway and the OpenAPI page read it there."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

from fastapi import APIRouter
from fastapi.routing import APIRoute
from pydantic import BaseModel
from starlette.types import Scope

from bytemill.http.refusals import PROTOCOL_ERRORS, ErrorForm

BYTES = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}

Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])


class Body(NamedTuple):
    """What a route takes, for the OpenAPI page. See `Router.takes`."""

    schema: type[BaseModel] | None
    examples: Mapping[str, object] | None
    tensors: bool
    file: bool
    required: bool


class Router(APIRouter):
    """FastAPI's router, with what the gateway must know of its routes.

    `errors` is the form of their refusals, and `public` routes need no token. The pages that --cors-origin allows may
    call `cross_origin` routes, as they may public and inference ones.

    `inference` routes count in a model's metrics, and take the fast path: the gateway calls each as
    `await endpoint(engine, exchange)` for a `Reply`, because FastAPI's own dispatch takes longer than a small model
    does. The `{name}` and `{version}` of the path are then in `exchange.call`.
    """

    def __init__(
        self,
        *,
        errors: ErrorForm = PROTOCOL_ERRORS,
        public: bool = False,
        inference: bool = False,
        cross_origin: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.errors = errors
        self.public = public
        self.inference = inference
        self.cross_origin = cross_origin or public or inference
        self.bodies: dict[Callable[..., Any], Body] = {}

    def takes(
        self,
        schema: type[BaseModel] | None = None,
        examples: Mapping[str, object] | None = None,
        *,
        tensors: bool = False,
        file: bool = False,
        required: bool = True,
    ) -> Callable[[Endpoint], Endpoint]:
        """A decorator that describes a route's body. Routes read their own bodies, so FastAPI cannot tell.

        The body is JSON that fits `schema`, which binary `tensors` may follow, or else a `file`.
        """

        def describe(endpoint: Endpoint) -> Endpoint:
            self.bodies[endpoint] = Body(schema, examples, tensors, file, required)
            return endpoint

        return describe


class Route(NamedTuple):
    """One row of the table."""

    declared: APIRoute
    router: Router
    methods: frozenset[str]
    body: Body | None


class RouteTable:
    """Every route of some routers. As in FastAPI, the first that matches a request wins."""

    def __init__(self, routers: Iterable[Router]) -> None:
        self.routes = [
            Route(route, router, frozenset(route.methods or ()), router.bodies.get(route.endpoint))
            for router in routers
            for route in router.routes
            if isinstance(route, APIRoute)
        ]
        self._matchers = [(route.declared.path_regex.fullmatch, route) for route in self.routes]
        self._literals: dict[tuple[str, str], Route] = {}  # what `find` gives for the paths that have no parameter
        for route in self.routes:
            for method in route.methods:
                if self.find(method, route.declared.path) == (route, {}):
                    self._literals[method, route.declared.path] = route

    def find(self, method: str, path: str) -> tuple[Route | None, dict[str, str]]:
        """The route for a request, and the parameters in its path.

        If the path has routes but none for this method, it is one of those, so that the refusal takes their form.
        """
        if literal := self._literals.get((method, path)):
            return literal, {}
        nearest: tuple[Route | None, dict[str, str]] = None, {}
        for match, route in self._matchers:
            if found := match(path):
                nearest = route, found.groupdict()
                if method in route.methods:
                    break
        return nearest

    def methods_for(self, path: str) -> list[str]:
        """The methods that a path takes."""
        return sorted({method for match, route in self._matchers if match(path) for method in route.methods})


def path_of(scope: Scope) -> str:
    """A request's path, without the prefix that the app may be mounted under."""
    path: str = scope["path"]
    return path.removeprefix(scope.get("root_path") or "")
