"""Putting one worker's FastAPI app together from its routers."""

from collections.abc import Sequence
from functools import cache
from typing import cast

from fastapi import FastAPI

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
from bytemill.http.pages import pages_router
from bytemill.http.routing import Route, Router, no_route
from bytemill.serving.descriptions import VERSION
from bytemill.serving.service import Service

# Routes are tried one by one, at about a microsecond each, so the busiest come first. No other route has their paths.
_BUSIEST = ("/v2/models/{name}/infer", "/embed", "/v1/embeddings", "/rerank")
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


def create_app(service: Service, routers: Sequence[Router] = ROUTERS) -> FastAPI:
    """Its lifespan runs the service's background work."""
    app = FastAPI(
        openapi_url=None,
        redirect_slashes=False,
        lifespan=lambda _: service.running(),
        telemetry={"tracing": False, "metrics": False, "logs": False},  # the service has its own, for gRPC too
    )
    app.state.service, app.router.default = service, no_route
    pages = pages_router(cache(lambda: openapi.describe(routers, VERSION)))
    routes = [cast(Route, route) for router in (*routers, pages) for route in router.routes]
    routes.sort(key=lambda route: (*_BUSIEST, route.path).index(route.path))
    app.routes.extend(routes)  # as they are: `include_router` would copy or wrap them
    if origins := service.engine.settings.cors_origin:
        app.add_middleware(CrossOrigin, origins=origins)
    return app
