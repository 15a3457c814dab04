"""Routes that describe a model. Each also exists under `/versions/{version}`."""

from fastapi import Response

from bytemill.errors import LimitExceeded
from bytemill.http import schemas
from bytemill.http.context import Asked, Name, TheEngine
from bytemill.http.routing import Router
from bytemill.serving.errors import Unavailable
from bytemill.tensors import TensorSpec
from bytemill.wire import datatype_of

_PLATFORM = "onnx_onnxv1"  # the protocol's name for ONNX

router = Router(prefix="/v2/models", tags=["Models"])


@router.get("/{name}/versions/{version}")
@router.get("/{name}")
async def model_metadata(engine: TheEngine, name: Name, asked: Asked) -> schemas.ModelMetadata:
    """A model's versions, inputs and outputs."""
    _, (inputs, outputs) = await engine.describe(name, asked)
    return schemas.ModelMetadata(
        name=name,
        versions=[str(version.number) for version in engine.catalog.entry(name).working()],
        platform=_PLATFORM,
        inputs=list(map(_tensor_metadata, inputs)),
        outputs=list(map(_tensor_metadata, outputs)),
    )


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


@router.get("/{name}/versions/{version}/config")
@router.get("/{name}/config")
async def model_config(engine: TheEngine, name: Name, asked: Asked) -> schemas.ModelConfig:
    """A model's configuration, in Triton's form."""
    _, (inputs, outputs) = await engine.describe(name, asked)
    return schemas.ModelConfig(
        name=name,
        platform=_PLATFORM,
        backend="bytemill",
        max_batch_size=0,
        version_policy=engine.catalog.entry(name).policy.as_config(),
        input=list(map(_tensor_config, inputs)),
        output=list(map(_tensor_config, outputs)),
    )


def _tensor_metadata(spec: TensorSpec) -> schemas.TensorMetadata:
    return schemas.TensorMetadata(name=spec.name, datatype=datatype_of(spec.dtype), shape=list(spec.shape))


def _tensor_config(spec: TensorSpec) -> schemas.TensorConfig:
    return schemas.TensorConfig(name=spec.name, data_type=f"TYPE_{datatype_of(spec.dtype)}", dims=list(spec.shape))
