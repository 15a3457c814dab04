"""The routes of Hugging Face's InferenceClient, which serve every task in the same way as `Model.predict`."""

import re
from typing import Any

from pydantic import Field

from bytemill.errors import BadField
from bytemill.http.context import TheEngine, TheExchange
from bytemill.http.dialects import bodies
from bytemill.http.exchange import Exchange, Reply
from bytemill.http.refusals import PLAIN_ERRORS
from bytemill.http.routing import Router
from bytemill.inputs.description import Kinds
from bytemill.inputs.image_files import looks_like_image
from bytemill.serving.engine import Engine
from bytemill.tasks import TASKS
from bytemill.tasks.task import given_options

_JSON_OBJECT = re.compile(rb"(\xef\xbb\xbf)?\s*+\{")
_OPTION_NAMES = {name for task in TASKS for name in task.options_type.model_fields}
EXAMPLES = {"two texts": {"inputs": ["a cat", "a dog"]}}


class TaskParameters(bodies.Parameters, extra="allow"):
    """The task's own, such as `top_k`."""


class TaskRequest(bodies.NamingRequest, extra="allow"):
    """A task's parameters may also stand beside `inputs`, where some clients put them."""

    inputs: Any = Field(None, description="Texts, images in base64, or an object, as the task takes them.")
    parameters: TaskParameters | None = None


router = Router(prefix="/models", tags=["Tasks: Hugging Face"], errors=PLAIN_ERRORS, inference=True)


# A name may be an `owner/name`, which OpenAPI cannot describe.
@router.post("/{name:path}/pipeline/{task}", include_in_schema=False)
@router.post("/{name}/pipeline/{task}", response_model=list[Any])
@router.takes(TaskRequest, EXAMPLES, file=True)
async def named_task(engine: TheEngine, exchange: TheExchange) -> Reply:
    """One task of a model."""
    return await predict(engine, exchange, exchange.scope["path"].rpartition("/")[2])


@router.post("/{name:path}", include_in_schema=False)
@router.post("/{name}", response_model=list[Any])
@router.takes(TaskRequest, EXAMPLES, file=True)
async def any_task(engine: TheEngine, exchange: TheExchange) -> Reply:
    """The task of a model that suits the form of the inputs."""
    return await predict(engine, exchange)


async def predict(engine: Engine, exchange: Exchange, task_name: str | None = None, *, as_tei: bool = False) -> Reply:
    """With `as_tei`, an embedder has the defaults of text-embeddings-inference: it cuts texts, and normalizes."""
    call, body = exchange.call, await exchange.read()
    is_file = looks_like_image(body) or bool(
        call.name and not _JSON_OBJECT.match(body) and (await engine.open_wanted(call, call.name, ())).image_settings
    )
    request = (
        TaskRequest.model_validate({"inputs": body})
        if is_file
        else await bodies.parse_request(engine, call, TaskRequest, body)
    )
    del body
    beside = given_options(dict(request))
    parameters = given_options(request.parameters.model_extra or {}) if request.parameters else {}
    if (inputs := request.inputs) is None:
        if "query" not in beside:
            raise BadField("inputs", "the body has no inputs, which this route needs")
        inputs = dict(beside)  # a reranker's, as text-embeddings-inference takes them
        beside.setdefault("function_to_apply", "sigmoid" if as_tei else None)
    wanted = call.name or bodies.model_named(exchange, request.model)
    names = parameters.keys() | (beside.keys() & _OPTION_NAMES)
    kinds = _kinds_for(task_name, inputs, names)
    model = await engine.open_wanted(call, wanted, kinds, ("reranker",) if "classifier" in kinds else ())
    if is_file:
        bodies.check_takes_images(call, model)
    task = model.task_for(inputs, task_name, names).with_labels(await engine.labels(call))
    if beside.get("raw_scores") is True:
        beside["function_to_apply"] = "none"
    parameters = {name: beside[name] for name in task.options_type.model_fields if name in beside} | parameters
    prepared = task.prepare(inputs, task.options_from(parameters))
    if as_tei and task.kinds[0] in ("embedder", "sparse embedder"):
        options = prepared.options
        options = options._replace(truncate=options.truncate is not False, normalize=options.normalize is not False)
        prepared = prepared._replace(options=options)
    return await bodies.answer(engine, call, prepared, lambda result: bodies.json_rows(task.answer(result, inputs)))


def _kinds_for(task_name: str | None, inputs: object, parameters: set[str]) -> Kinds:
    """The kinds of model that a request may be meant for, by the form of its inputs and the names of its parameters."""
    tasks = [task for task in TASKS if (task.name == task_name if task_name else task.suits(inputs))] or list(TASKS)
    tasks = [task for task in tasks if parameters <= task.options_type.model_fields.keys()] or tasks
    return tuple(dict.fromkeys(kind for task in tasks for kind in task.kinds))
