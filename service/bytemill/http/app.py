"""The FastAPI app of one worker."""

from functools import cache, partial

from fastapi import FastAPI, Request, Response
from fastapi.responses import RedirectResponse
from starlette.exceptions import HTTPException
from starlette.middleware.errors import ServerErrorMiddleware
from starlette.routing import compile_path
from starlette.types import ASGIApp

from bytemill.http import model_routes, openapi, repository_routes, server_routes
from bytemill.http.access import Access
from bytemill.http.gateway import Gateway
from bytemill.http.statuses import WrongMethod
from bytemill.serving.engine import Engine
from bytemill.serving.errors import NotFound
from bytemill.serving.management import Management


class _Routes(FastAPI):
    def build_middleware_stack(self) -> ASGIApp:
        """Without the outermost layer, which would answer every error with 500 before the gateway saw it."""
        stack = super().build_middleware_stack()
        assert isinstance(stack, ServerErrorMiddleware)
        return stack.app


def create_app(engine: Engine, access: Access) -> Gateway:
    """Routes raise the package's errors, and the gateway in front of them answers those."""
    app = _Routes(title="Bytemill", version=server_routes.VERSION, redoc_url=None, redirect_slashes=False)
    app.state.engine, app.state.access, app.state.management = engine, access, Management(engine)
    for routes in (server_routes, model_routes, repository_routes):
        app.include_router(routes.router)
    app.add_api_route("/", _front_page, include_in_schema=False)
    app.add_exception_handler(HTTPException, _no_route)
    app.openapi = cache(partial(openapi.describe, app))  # type: ignore[method-assign]
    return Gateway(app, engine, access)


async def _front_page() -> Response:
    return RedirectResponse("docs")


async def _no_route(request: Request, error: Exception) -> Response:
    path = request.scope["path"]
    if not (isinstance(error, HTTPException) and error.status_code == 405):
        raise NotFound(f"there is no route {path[:200]!r}; /docs lists the routes")
    # Starlette names only the methods of the first route with this path.
    documented = request.app.openapi()["paths"].items()
    methods = {
        method.upper() for route, methods in documented if compile_path(route)[0].match(path) for method in methods
    }
    raise WrongMethod(request.method, ", ".join(sorted(methods)) or "GET")
