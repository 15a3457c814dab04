"""Routes that describe a model. Each also exists under `/versions/{version}`."""

from typing import Any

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
    version, (inputs, outputs) = await engine.describe(name, asked)
    return schemas.ModelMetadata(
        name=name,
        versions=[str(served.number) for served in engine.catalog.entry(name).working()],
        platform=_PLATFORM,
        inputs=[_tensor_metadata(version.interface.shown(spec, is_input=True)) for spec in inputs],
        outputs=[_tensor_metadata(version.interface.shown(spec, is_input=False)) for spec in outputs],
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


@router.get("/{name}/versions/{version}/config", response_model_exclude_none=True)
@router.get("/{name}/config", response_model_exclude_none=True)
async def model_config(engine: TheEngine, name: Name, asked: Asked) -> schemas.ModelConfig:
    """A model's configuration, in Triton's form."""
    version, (inputs, outputs) = await engine.describe(name, asked)
    return schemas.ModelConfig(
        name=name,
        platform=_PLATFORM,
        backend="bytemill",
        max_batch_size=version.interface.max_batch_size or 0,
        version_policy=engine.catalog.entry(name).policy.as_config(),
        input=[_tensor_config(spec, version.interface.as_config(spec, is_input=True)) for spec in inputs],
        output=[_tensor_config(spec, version.interface.as_config(spec, is_input=False)) for spec in outputs],
    )


def _tensor_metadata(spec: TensorSpec) -> schemas.TensorMetadata:
    return schemas.TensorMetadata(name=spec.name, datatype=datatype_of(spec.dtype), shape=list(spec.shape))


def _tensor_config(spec: TensorSpec, fields: dict[str, Any]) -> schemas.TensorConfig:
    datatype = "STRING" if spec.dtype == object else datatype_of(spec.dtype)  # a configuration's name for BYTES
    return schemas.TensorConfig(name=spec.name, data_type=f"TYPE_{datatype}", **fields)
