"""The OpenAPI document: FastAPI's, completed from the routers with the bodies and the refusals."""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any

from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from bytemill.http.dialects.bodies import NamingRequest
from bytemill.http.routing import BYTES, Route, Router
from bytemill.layers.operators import OPERATORS
from bytemill.serving.names import NAME_PATTERN, VERSION_PATTERN
from bytemill.wire import HEADER_LENGTH

Document = dict[str, Any]

_DESCRIPTION = """The Open Inference Protocol (KServe v2), with Triton's extensions and routes for uploading models.

The examples run as they stand on a server started with `--examples`. On any other, first store the layer
`edges` with `PUT /v2/repository/layers/edges`. The examples for text need a model of the right kind, such as
`hf://sentence-transformers/all-MiniLM-L6-v2`."""
_REFUSALS = {
    "400": "A bad tensor, attribute, JSON text or model.",
    "401": "A missing or wrong token.",
    "403": "Management is off, or the model is read-only.",
    "404": "No such model or version.",
    "413": "Past a limit on size, memory or work.",
    "422": "A request that is well formed, but not valid.",
    "429": "Overloaded. See `Retry-After`.",
    "503": "Not ready, overloaded or past the request's timeout. See `Retry-After`.",
    "507": "The disk is full.",
}
_HEADER_LENGTH = {
    "name": HEADER_LENGTH,
    "in": "header",
    "description": "For binary tensors: how many bytes of JSON come before them.",
    "schema": {"type": "integer", "minimum": 0},
}
_MODEL = {"name": "model", "in": "query", "description": "Overrules the body's.", "schema": {"type": "string"}}


def describe(routers: Sequence[Router], version: str) -> Document:
    """The whole document."""
    routes = [copy(route) for router in routers for route in router.routes if isinstance(route, Route)]
    for route in routes:
        route.methods = route.methods - {"HEAD"}  # it goes without saying
    document = get_openapi(title="Bytemill", version=version, description=_DESCRIPTION, routes=routes)
    for route in routes:
        for method in route.methods if route.include_in_schema else ():
            _complete(document["paths"][route.path_format][method.lower()], route)
    _add_components(document["components"], routes)
    document["security"] = [{}, {"token": []}]
    return document


def _complete(operation: Document, route: Route) -> None:
    others = [parameter for parameter in operation.get("parameters", ()) if parameter["in"] != "path"]
    operation["parameters"] = _path_parameters(route.path) + others
    operation["responses"].pop("422", None)
    for status in sorted(_refusals(route)):
        operation["responses"][status] = {
            "description": _REFUSALS[status],
            "content": _json(route.router.errors.schema),
        }
    if body := route.body:
        content = _json(body.schema, body.examples) if body.schema else {}
        operation["requestBody"] = {
            "required": body.required,
            "content": content | (BYTES if body.tensors or body.file else {}),
        }
        if body.tensors:
            operation["parameters"].append(_HEADER_LENGTH)
        if body.schema and issubclass(body.schema, NamingRequest) and "{name}" not in route.path:
            operation["parameters"].append(_MODEL)


def _path_parameters(path: str) -> list[Document]:
    # The built-in examples are read-only, so the routes that change a model suggest another name.
    examples = {"/v2/repository": "my-layer", "/classify": "classifier", "/v2/": "edges"}
    name = next((name for part, name in examples.items() if part in path), "embedder")
    parameters = {
        "name": (NAME_PATTERN, name),
        "version": (VERSION_PATTERN, "1"),
        "task": ("[a-z-]+", "feature-extraction"),
    }
    return [
        {"name": key, "in": "path", "required": True, "schema": {"type": "string", "pattern": f"^{pattern}$"}}
        | {"example": example}
        for key, (pattern, example) in parameters.items()
        if f"{{{key}}}" in path
    ]


def _refusals(route: Route) -> set[str]:
    """The statuses of the errors that a route may answer with."""
    path = route.path
    if route.router.public:
        return {"503"} if path.endswith(("ready", "health")) else set()
    statuses = {"401", *map(str, route.router.errors.own_statuses)}
    if "POST" in route.methods:
        statuses |= {"400", "413", "503"}
    if "{name}" in path or route.router.inference or path == "/info":
        statuses |= {"404", "413", "503"}
    if "{name}" in path and path.startswith("/v2/repository"):
        statuses |= {"400", "403", "507"}
    return statuses


def _add_components(components: Document, routes: Sequence[Route]) -> None:
    bodies = {route.router.errors.schema for route in routes}
    bodies |= {route.body.schema for route in routes if route.body and route.body.schema}
    _, definitions = models_json_schema(
        [(kind, "validation") for kind in bodies], ref_template="#/components/schemas/{model}"
    )
    used = {name: schema for name, schema in components["schemas"].items() if "ValidationError" not in name}
    components["schemas"] = dict(sorted((used | definitions["$defs"]).items()))
    components["schemas"]["LayerRequest"]["properties"]["op"]["enum"] = list(OPERATORS)
    components["securitySchemes"] = {
        "token": {"type": "http", "scheme": "bearer", "description": "The admin token, or the API key."}
    }


def _json(kind: type[BaseModel], examples: Mapping[str, object] | None = None) -> Document:
    media: Document = {"schema": {"$ref": f"#/components/schemas/{kind.__name__}"}}
    if examples:
        media["examples"] = {name: {"value": value} for name, value in examples.items()}
    return {"application/json": media}
