"""The server's and a model's metadata, and a model's configuration, as the protocol's JSON has them."""

from importlib import metadata
from typing import Any

from bytemill.serving.engine import Engine
from bytemill.tensors import TensorSpec
from bytemill.wire import datatype_of

VERSION = metadata.version("bytemill")
SERVER: dict[str, Any] = {
    "name": "bytemill",
    "version": VERSION,
    "extensions": ["binary_tensor_data", "classification", "model_configuration", "model_repository", "statistics"],
}
_PLATFORM = "onnx_onnxv1"  # the protocol's name for ONNX


async def model_metadata(engine: Engine, name: str, asked: str | None) -> dict[str, Any]:
    """A model's versions, inputs and outputs."""
    version, (inputs, outputs) = await engine.describe(name, asked)
    return {
        "name": name,
        "versions": [str(served.number) for served in engine.catalog.entry(name).working()],
        "platform": _PLATFORM,
        "inputs": [_tensor_metadata(version.interface.shown(spec, is_input=True)) for spec in inputs],
        "outputs": [_tensor_metadata(version.interface.shown(spec, is_input=False)) for spec in outputs],
    }


async def model_config(engine: Engine, name: str, asked: str | None) -> dict[str, Any]:
    """A model's configuration, in Triton's form."""
    version, (inputs, outputs) = await engine.describe(name, asked)
    return {
        "name": name,
        "platform": _PLATFORM,
        "backend": "bytemill",
        "max_batch_size": version.interface.max_batch_size or 0,
        "version_policy": engine.catalog.entry(name).policy.as_config(),
        "input": [_tensor_config(spec) | version.interface.as_config(spec, is_input=True) for spec in inputs],
        "output": [_tensor_config(spec) | version.interface.as_config(spec, is_input=False) for spec in outputs],
    }


def _tensor_metadata(spec: TensorSpec) -> dict[str, Any]:
    return {"name": spec.name, "datatype": datatype_of(spec.dtype), "shape": list(spec.shape)}


def _tensor_config(spec: TensorSpec) -> dict[str, Any]:
    datatype = "STRING" if spec.dtype == object else datatype_of(spec.dtype)  # a configuration's name for BYTES
    return {"name": spec.name, "data_type": f"TYPE_{datatype}"}
