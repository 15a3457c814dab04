"""Putting one worker's ASGI app together from its routers."""

from collections.abc import Sequence
from functools import cache
from typing import NoReturn

from fastapi import FastAPI, Request
from starlette.types import ASGIApp

from bytemill.http import (
    inference,
    model_routes,
    openapi,
    repository_routes,
    server_routes,
    statistics_routes,
)
from bytemill.http.cors import CrossOrigin
from bytemill.http.dialects import classify, cohere, hugging_face, ollama, openai, tei
from bytemill.http.gateway import Gateway
from bytemill.http.pages import pages_router
from bytemill.http.routing import Router, RouteTable
from bytemill.serving.descriptions import VERSION
from bytemill.serving.service import Service

# The table is searched in this order, so the routes that must be quickest come first.
ROUTERS = (
    inference.router,
    openai.router,
    tei.router,
    cohere.router,
    classify.router,
    hugging_face.router,
    ollama.router,
    server_routes.health,
    tei.health,
    server_routes.router,
    statistics_routes.router,  # before the models' routes, which would take `stats` for a name
    model_routes.router,
    repository_routes.router,
    openai.models,
    ollama.models,
    tei.about,
)


def create_app(service: Service, routers: Sequence[Router] = ROUTERS) -> ASGIApp:
    """A plain ASGI app. Its lifespan runs the service's background work."""
    pages = pages_router(cache(lambda: openapi.describe(table, VERSION)))
    table = RouteTable([*routers, pages])
    fastapi = FastAPI(
        openapi_url=None,
        redirect_slashes=False,
        exception_handlers={Exception: _leave_to_the_service},
        lifespan=lambda _: service.running(),
    )
    for router in (*routers, pages):
        if not router.inference:
            fastapi.include_router(router)
    gateway, origins = Gateway(service, table, fastapi), service.engine.settings.cors_origin
    return CrossOrigin(gateway, table, origins) if origins else gateway


async def _leave_to_the_service(request: Request, error: Exception) -> NoReturn:
    """Without a handler, FastAPI would answer 500 before the service saw the error."""
    raise error
