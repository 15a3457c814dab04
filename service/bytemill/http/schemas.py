"""The documents of the API, as the OpenAPI page shows them.

Replies are built from these. Bodies that hold tensors are only described by them: `bytemill.wire` reads those.
"""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from bytemill.tasks.feature_extraction import EmbeddingOptions
from bytemill.wire import DTYPES

Datatype = Annotated[str, Field(json_schema_extra={"enum": list(DTYPES)})]
Count = Annotated[int, Field(ge=0)]


class Refusal(BaseModel):
    error: str = Field(description="What was wrong, and what is wanted.")


class Live(BaseModel):
    live: bool


class Ready(BaseModel):
    ready: bool
    error: str | None = Field(default=None, description="Why not.")


class ModelReady(Ready):
    name: str


class ServerMetadata(BaseModel):
    name: str
    version: str
    extensions: list[str]


class TensorMetadata(BaseModel):
    name: str
    datatype: Datatype
    shape: list[int] = Field(description="-1 is a free axis.")


class ModelMetadata(BaseModel):
    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


class TensorConfig(BaseModel):
    name: str
    data_type: str = Field(examples=["TYPE_FP32"])
    dims: list[int]
    reshape: dict[str, list[int]] | None = Field(default=None, description="The `shape` that the model itself has.")
    format: str | None = Field(default=None, examples=["FORMAT_NCHW"])
    label_filename: str | None = None


class ModelConfig(BaseModel):
    name: str
    platform: str
    backend: str
    max_batch_size: int = Field(description="As configured, or else 0. Above 0, `dims` leave out the batch axis.")
    version_policy: dict[str, Any]
    input: list[TensorConfig]
    output: list[TensorConfig]


class Duration(BaseModel):
    count: int
    ns: int


class VersionStatistics(BaseModel):
    name: str
    version: str
    last_inference: int = Field(description="Milliseconds since 1970.")
    inference_count: int = Field(description="Items: a request counts once for each row of its batch.")
    execution_count: int = Field(description="Runs of the model.")
    inference_stats: dict[str, Duration]


class Statistics(BaseModel):
    model_stats: list[VersionStatistics]


class IndexRequest(BaseModel):
    ready: bool = Field(False, description="List only the versions that serve.")


class IndexRow(BaseModel):
    name: str
    version: str | None = None
    state: Literal["READY", "UNAVAILABLE"]
    reason: str
    default: bool | None = Field(default=None, description="Whether a request that names no version gets this one.")
    staged: bool | None = Field(default=None, description="Present if it answers by number only, until promoted.")
    rejected: bool | None = Field(default=None, description="Present if a rollback stepped back from it.")
    resident: bool | None = Field(default=None, description="Whether it is in the memory of the worker that answered.")
    size: int | None = Field(default=None, description="Bytes on disk.")


class ServedVersion(BaseModel):
    name: str
    version: str


class NewVersion(ServedVersion):
    warnings: list[str] = Field(description="Changes to the inputs or outputs, and anything else worth a look.")
    unchanged: bool | None = Field(default=None, description="True if `if_changed` found the bytes in this version.")


class PromoteRequest(BaseModel, extra="forbid"):
    version: str | int | None = Field(default=None, description="By default, the newest staged version.")


class RollbackRequest(BaseModel, extra="forbid"):
    version: str | int | None = Field(
        default=None, description="By default, the last working version that served before and was not rejected."
    )


class LoadRequest(BaseModel):
    parameters: dict[str, str] | None = Field(
        None, description="`config`, a model configuration as JSON text, and base64 files as `file:1/model.onnx`."
    )


class BinarySize(BaseModel):
    binary_data_size: Count | None = Field(default=None, description="In place of `data`: its bytes follow the JSON.")


class Tensor(BaseModel):
    name: str
    datatype: Datatype
    shape: list[Count]
    data: list[Any] | None = Field(default=None, description="Row-major; flat, or in a request nested as the shape is.")
    parameters: BinarySize | None = None


class OutputParameters(BaseModel):
    binary_data: bool = False
    classification: Count = Field(0, description="Give the k largest values of each row, as `value:index`.")


class RequestedOutput(BaseModel):
    name: str
    parameters: OutputParameters | None = None


class InferParameters(EmbeddingOptions):
    """`normalize` and `dimensions` are for an embedder, and the other options of texts for any text model."""

    binary_data_output: bool = False
    timeout: Count = Field(0, description="Microseconds after which the request is dropped. 0 is no limit.")
    seed: Count = Field(0, description="Chooses the draw of a model's random operators.")


class InferRequest(BaseModel):
    id: str | None = None
    inputs: list[Tensor]
    outputs: list[RequestedOutput] | None = None
    parameters: InferParameters | None = None


class InferReply(BaseModel):
    model_name: str
    model_version: str
    id: str | None = None
    outputs: list[Tensor]


class LayerRequest(BaseModel, extra="forbid"):
    op: str
    attributes: dict[str, Any] = Field({}, description="The constructor's arguments, by name.")
    tensors: list[Tensor] = Field([], description="Those of its arguments that are arrays, such as `weight`.")
