"""What a request of the inference protocol asks for, whichever transport brought it."""

import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from bytemill.errors import InvalidArgument
from bytemill.inputs.labels import ClassNames
from bytemill.inputs.options import DEFAULT_OPTIONS, RunOptions
from bytemill.serving.answers import as_json, written
from bytemill.serving.call import Call
from bytemill.serving.classification import top_classes
from bytemill.serving.engine import Engine
from bytemill.serving.repository.version import Version
from bytemill.tasks.feature_extraction import EmbeddingOptions
from bytemill.tasks.task import validated
from bytemill.tensors import Tensors
from bytemill.wire.messages import parameters_of

_ANSWER = "answer"
_PROTOCOL_PARAMETERS = ("task", "timeout", "priority", "binary_data_output", "triton_enable_empty_final_response")


class Wanted(NamedTuple):
    """The form in which an output is asked for. Only HTTP has a choice between text and binary."""

    binary: bool
    classes: int = 0


@dataclass(slots=True)
class InferRequest:
    """With no `outputs` named, all are wanted, in the form that `binary` says.

    With a `task`, which takes the `parameters`, the only output has each entry of its answer as JSON.
    """

    feeds: Tensors
    outputs: dict[str, Wanted]
    binary: bool
    id: str | None = None
    timeout: int = 0  # microseconds; 0 for none
    options: RunOptions = DEFAULT_OPTIONS
    task: str | None = None
    parameters: Mapping[str, object] = field(default_factory=dict)

    def as_wanted(self, outputs: Tensors, version: Version, labels: Mapping[str, ClassNames]) -> Tensors:
        """The outputs that are asked for, in that order, each as it is or as its top classes."""
        tensors = {name: outputs[name] for name in self.outputs} or outputs
        for name, (_, classes) in self.outputs.items():
            if classes:
                tensors[name] = top_classes(
                    outputs[name], classes, labels.get(name, ClassNames()), version.interface.batched
                )
        return tensors


def request_in(fields: Mapping[str, Any], feeds: Tensors) -> InferRequest:
    """A request from its inputs, and from its `id`, `parameters` and `outputs` as the protocol's JSON has them."""
    parameters = parameters_of(fields)
    binary = _flag(parameters, "binary_data_output", default=False)
    if not isinstance(identifier := fields.get("id"), str | None):
        raise InvalidArgument(f"id is {reprlib.repr(identifier)}, but must be a string")
    request = InferRequest(
        feeds, _outputs(fields.get("outputs"), binary), binary, identifier, _count(parameters, "timeout")
    )
    if not (parameters and any(tensor.dtype.hasobject for tensor in feeds.values())):
        if "seed" in parameters:
            request.options = RunOptions(seed=_count(parameters, "seed"))
    elif (task := parameters.get("task")) is None:
        given = validated(EmbeddingOptions, parameters)
        request.options = given.for_run(normalize=given.normalize, dimensions=given.dimensions)
    else:
        request.task = str(task)
        request.parameters = {name: value for name, value in parameters.items() if name not in _PROTOCOL_PARAMETERS}
    return request


async def run_request(engine: Engine, call: Call, request: InferRequest) -> Tensors:
    """All of the model's outputs, in the shapes of its configuration. The request is left without its inputs."""
    call.id = request.id
    call.allow(request.timeout)
    if request.task is not None:
        return await _run_task(engine, call, request)
    model = await engine.open(call)
    assert call.version is not None
    if request.outputs:
        _check_outputs(request, [spec.name for spec in model.outputs])
    interface = call.version.interface
    feeds = None if interface.max_batch_size is None else interface.reshaped(request.feeds, model.inputs, is_input=True)
    outputs = await engine.run(call, feeds or request.feeds, request.options)
    if feeds:
        outputs = interface.reshaped(outputs, model.outputs, is_input=False) or outputs
    request.feeds.clear()  # they are views of the body, which can now be freed
    return outputs


async def _run_task(engine: Engine, call: Call, request: InferRequest) -> Tensors:
    _check_outputs(request, [_ANSWER])
    if any(wanted.classes for wanted in request.outputs.values()):
        raise InvalidArgument("classification is for a model's own outputs, and not for a task's answer")
    task = (await engine.open(call)).task_for(None, request.task).with_labels(await engine.labels(call))
    inputs = task.inputs_in({name: tensor.ravel().tolist() for name, tensor in request.feeds.items()})
    prepared = task.prepare(inputs, task.options_from(request.parameters))

    def write(result: object) -> Tensors:
        # orjson leaves kilobytes spare in each, which a copy does not have.
        return {_ANSWER: np.array([bytes(memoryview(as_json(one))) for one in task.answer(result, inputs)], object)}

    return await written(engine, call, prepared, write)


def _check_outputs(request: InferRequest, names: list[str]) -> None:
    """Refuse a request for an output that the model lacks."""
    for name in request.outputs:
        if name not in names:
            raise InvalidArgument(f"there is no output {name[:200]!r}; the model gives {names}")


def _outputs(entries: object, binary: bool) -> dict[str, Wanted]:
    outputs: dict[str, Wanted] = {}
    if entries is None:
        return outputs
    if not isinstance(entries, list):
        raise InvalidArgument(f"outputs is {reprlib.repr(entries)}, but must be an array")
    for entry in entries:
        if not isinstance(entry, dict) or not isinstance(name := entry.get("name"), str):
            raise InvalidArgument("each of outputs must be an object with a name")
        if name in outputs:
            raise InvalidArgument(f"output {name[:200]!r} is repeated, but must appear once")
        parameters = parameters_of(entry)
        outputs[name] = Wanted(_flag(parameters, "binary_data", default=binary), _count(parameters, "classification"))
    return outputs


def _flag(parameters: Mapping[str, Any], name: str, *, default: bool) -> bool:
    if type(value := parameters.get(name, default)) is not bool:
        raise InvalidArgument(f"parameter {name} is {reprlib.repr(value)}, but must be true or false")
    return value


def _count(parameters: Mapping[str, Any], name: str) -> int:
    value = parameters.get(name, 0)
    if type(value) not in (int, float) or not 0 <= value < 2**64 or value % 1:
        raise InvalidArgument(f"parameter {name} is {reprlib.repr(value)}, but must be a whole number, 0 or more")
    return int(value)
