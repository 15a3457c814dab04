"""The OpenAPI document: FastAPI's, completed with the bodies and the route that FastAPI does not read itself."""

from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from bytemill.http import schemas
from bytemill.layers.operators import OPERATORS
from bytemill.serving.examples import EDGES_REQUEST, LAYER_REQUESTS
from bytemill.serving.names import NAME_PATTERN, VERSION_PATTERN
from bytemill.wire import HEADER_LENGTH

Document = dict[str, Any]

_DESCRIPTION = """The Open Inference Protocol (KServe v2), with Triton's extensions and routes for uploading models.

The examples run as they stand on a server started with `--examples`. On any other, first store the layer
`edges` with `PUT /v2/repository/layers/edges`."""
_REFUSALS = {
    "400": "A bad tensor, attribute, JSON text or model.",
    "401": "A missing or wrong token.",
    "403": "Management is off, or the model is read-only.",
    "404": "No such model or version.",
    "413": "Past a limit on size, memory or work.",
    "503": "Not ready, overloaded or past the request's timeout. See `Retry-After`.",
    "507": "The disk is full.",
}
_BYTES = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
_HEADER_LENGTH = {
    "name": HEADER_LENGTH,
    "in": "header",
    "description": "For binary tensors: how many bytes of JSON come before them.",
    "schema": {"type": "integer", "minimum": 0},
}


def describe(app: FastAPI) -> Document:
    """The whole document."""
    document = get_openapi(title=app.title, version=app.version, description=_DESCRIPTION, routes=app.routes)
    paths = document["paths"]
    infer_paths = ("/v2/models/{name}/infer", "/v2/models/{name}/versions/{version}/infer")
    paths = document["paths"] = {path: {"post": _infer_operation(path)} for path in infer_paths} | paths
    for path, operations in paths.items():
        for method, operation in operations.items():
            operation["parameters"] = _path_parameters(path)
            _add_refusals(path, method, operation["responses"])
    _add_bodies(paths, infer_paths)
    _add_components(document["components"])
    document["security"] = [{}, {"token": []}]
    return document


def _infer_operation(path: str) -> Document:
    reply = {"description": "The outputs.", "content": _json(schemas.InferReply) | _BYTES}
    return {
        "tags": ["Inference"],
        "summary": "Infer",
        "description": "Run a model. Tensors travel as JSON or in binary, and the body may be gzip or deflate.",
        "operationId": "infer_version" if "{version}" in path else "infer",
        "responses": {"200": reply},
    }


def _path_parameters(path: str) -> list[Document]:
    # The built-in examples are read-only, so the routes that change a model suggest another name.
    name = "my-layer" if path.startswith("/v2/repository") else "edges"
    parameters = {"name": (NAME_PATTERN, name), "version": (VERSION_PATTERN, "1")}
    return [
        {"name": key, "in": "path", "required": True, "schema": {"type": "string", "pattern": f"^{pattern}$"}}
        | {"example": example}
        for key, (pattern, example) in parameters.items()
        if f"{{{key}}}" in path
    ]


def _add_refusals(path: str, method: str, responses: Document) -> None:
    responses.pop("422", None)
    if path.startswith("/v2/health"):
        statuses = ["503"] if path.endswith("ready") else []
    elif path.startswith("/v2/repository") and "{name}" in path:
        statuses = list(_REFUSALS)
    else:
        statuses = ["401"] + ["400", "413", "503"] * (method == "post") + ["404", "413", "503"] * ("{name}" in path)
    for status in sorted(statuses):
        responses[status] = {"description": _REFUSALS[status], "content": _json(schemas.Refusal)}


def _add_bodies(paths: Document, infer_paths: tuple[str, ...]) -> None:
    layer = paths["/v2/repository/layers/{name}"]["put"]
    with_tensors = [
        (paths[path]["post"], _json(schemas.InferRequest, {"edges": EDGES_REQUEST})) for path in infer_paths
    ]
    for operation, content in (*with_tensors, (layer, _json(schemas.LayerRequest, LAYER_REQUESTS))):
        operation["parameters"].append(_HEADER_LENGTH)
        operation["requestBody"] = {"required": True, "content": content | _BYTES}
    paths["/v2/repository/models/{name}"]["put"]["requestBody"] = {"required": True, "content": _BYTES}
    paths["/v2/repository/index"]["post"]["requestBody"] = {"content": _json(schemas.IndexRequest, {"all": {}})}
    model = "/v2/repository/models/{name}"
    paths[f"{model}/load"]["post"]["requestBody"] = {"content": _json(schemas.LoadRequest, {"as stored": {}})}
    rollback = _json(schemas.RollbackRequest, {"to version 1": {"version": "1"}})
    paths[f"{model}/rollback"]["post"]["requestBody"] = {"content": rollback}


def _add_components(components: Document) -> None:
    bodies = [kind for name, kind in vars(schemas).items() if name.endswith(("Request", "Reply", "Refusal"))]
    _, definitions = models_json_schema(
        [(kind, "validation") for kind in bodies], ref_template="#/components/schemas/{model}"
    )
    used = {name: schema for name, schema in components["schemas"].items() if "ValidationError" not in name}
    components["schemas"] = dict(sorted((used | definitions["$defs"]).items()))
    components["schemas"]["LayerRequest"]["properties"]["op"]["enum"] = list(OPERATORS)
    components["securitySchemes"] = {
        "token": {"type": "http", "scheme": "bearer", "description": "The admin token, or the API key."}
    }


def _json(kind: type[BaseModel], examples: Document | None = None) -> Document:
    media: Document = {"schema": {"$ref": f"#/components/schemas/{kind.__name__}"}}
    if examples:
        media["examples"] = {name: {"value": value} for name, value in examples.items()}
    return {"application/json": media}
