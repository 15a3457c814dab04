"""Routes that describe a model. Each also exists under `/versions/{version}`."""

from fastapi import Response

from bytemill.errors import LimitExceeded
from bytemill.http import schemas
from bytemill.http.context import Asked, Name, TheEngine
from bytemill.http.routing import Router
from bytemill.serving import descriptions
from bytemill.serving.errors import Unavailable

router = Router(prefix="/v2/models", tags=["Models"], cross_origin=True)


@router.get("/{name}/versions/{version}")
@router.get("/{name}")
async def model_metadata(engine: TheEngine, name: Name, asked: Asked) -> schemas.ModelMetadata:
    """A model's versions, inputs and outputs."""
    return schemas.ModelMetadata(**await descriptions.model_metadata(engine, name, asked))


@router.get("/{name}/versions/{version}/ready", response_model_exclude_none=True)
@router.get("/{name}/ready", response_model_exclude_none=True)
async def model_ready(engine: TheEngine, name: Name, asked: Asked, response: Response) -> schemas.ModelReady:
    """Whether a model takes requests. One that was evicted does."""
    try:
        await engine.describe(name, asked)
    except (Unavailable, LimitExceeded) as error:
        response.status_code, response.headers["retry-after"] = 503, "1"
        return schemas.ModelReady(name=name, ready=False, error=str(error))
    return schemas.ModelReady(name=name, ready=True)


@router.get("/{name}/versions/{version}/config", response_model_exclude_none=True)
@router.get("/{name}/config", response_model_exclude_none=True)
async def model_config(engine: TheEngine, name: Name, asked: Asked) -> schemas.ModelConfig:
    """A model's configuration, in Triton's form."""
    return schemas.ModelConfig(**await descriptions.model_config(engine, name, asked))
