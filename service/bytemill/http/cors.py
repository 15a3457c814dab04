"""Letting web pages of other origins call some routes, and never the others."""

from collections.abc import Sequence

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from bytemill.http.routing import routes_for
from bytemill.wire import HEADER_LENGTH

_READABLE_HEADERS = (
    HEADER_LENGTH,
    "Bytemill-Model",
    "Bytemill-Model-Version",
    "Bytemill-Truncated",
    "Retry-After",
    "Server-Timing",
    "X-Request-Id",
)


class CrossOrigin:
    """Puts Starlette's CORS middleware before the routes that are open to pages.

    Any other route never sends a CORS header, so a browser neither sends it a token nor shows a page its reply.
    """

    def __init__(self, app: ASGIApp, origins: Sequence[str]) -> None:
        self._app = app
        self._with_cors = CORSMiddleware(
            app, origins, allow_methods=("GET", "HEAD", "POST"), allow_headers=("*",), expose_headers=_READABLE_HEADERS
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._with_cors if scope["type"] == "http" and self._is_open(scope) else self._app
        await app(scope, receive, send)

    def _is_open(self, scope: Scope) -> bool:
        method = scope["method"]
        if method == "OPTIONS":  # a preflight asks on behalf of another method
            method = Headers(scope=scope).get("access-control-request-method", method)
        routes = routes_for(scope)
        return bool(routes) and next((one for one in routes if method in one.methods), routes[0]).router.cross_origin
