"""The pages that describe the API. Swagger UI's files are served from here, so /docs needs no internet."""

from collections.abc import Callable
from importlib import resources
from typing import Any

from fastapi import Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import FileResponse, JSONResponse, RedirectResponse

from bytemill.http.routing import Router
from bytemill.serving.errors import NotFound

_SCRIPT, _STYLE, _ICON = _FILES = "swagger-ui-bundle.js", "swagger-ui.css", "favicon.png"


def pages_router(document: Callable[[], dict[str, Any]]) -> Router:
    """`document` gives the OpenAPI document. Every link is relative, so the pages also work under a prefix."""
    pages = Router(include_in_schema=False)

    @pages.get("/")
    async def front_page() -> Response:
        return RedirectResponse("docs")

    @pages.get("/docs")
    async def docs() -> Response:
        return get_swagger_ui_html(
            openapi_url="openapi.json",
            title="Bytemill",
            swagger_js_url=f"docs/{_SCRIPT}",
            swagger_css_url=f"docs/{_STYLE}",
            swagger_favicon_url=f"docs/{_ICON}",
            swagger_ui_parameters={"tryItOutEnabled": True},
        )

    @pages.get("/docs/")
    async def docs_with_slash() -> Response:
        return RedirectResponse("../docs")

    @pages.get("/docs/{file}")
    async def swagger_file(file: str) -> Response:
        if file not in _FILES:
            raise NotFound(f"there is no file {file[:200]!r}; /docs lists the routes")
        return FileResponse(str(resources.files("fastapi_offline") / "static" / file))

    @pages.get("/openapi.json")
    async def description() -> Response:
        return JSONResponse(document())

    return pages
