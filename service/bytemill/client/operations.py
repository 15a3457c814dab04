"""Every operation of the API, once: the request that it makes and the value that its reply holds."""

import json
import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx
import orjson

from bytemill.client import messages, tasks
from bytemill.client.prepared import Operation, PreparedRequest
from bytemill.client.upload import Progress, prepare_upload
from bytemill.errors import InvalidArgument
from bytemill.tensors import Array

Version = str | int | None
Document = dict[str, Any]


class NewVersion(str):
    """The number of a version that was stored or promoted, as a string, with the server's `warnings` about it."""

    warnings: tuple[str, ...] = ()
    unchanged = False  # the version was there already


class Operations:
    """The methods of Client and AsyncClient. A `version` of None means the one being served."""

    @Operation
    def infer(
        self,
        model: str,
        inputs: Mapping[str, messages.Input],
        *,
        version: Version = None,
        outputs: Sequence[str] = (),
        classification: int = 0,
        timeout: float | None = None,
        parameters: Mapping[str, Any] | None = None,
    ) -> PreparedRequest[dict[str, Array]]:
        """Run a model and return its outputs by name: all of them, or those in `outputs`.

        `classification=k` turns each of `outputs` into its top k, as `b"value:index"`.
        `timeout` is the seconds after which the server should drop the request if it has not run.
        A BYTES input may be a list of `str` or `bytes`. `parameters` are the request's, such as `{"truncate": True}`.
        """
        body, headers = messages.infer_request(
            inputs, outputs=outputs, classification=classification, timeout=timeout, parameters=parameters
        )
        return PreparedRequest("POST", infer_path(model, version), messages.read_outputs, body, headers)

    @Operation
    def embed(
        self,
        model: str,
        texts: tasks.Texts,
        *,
        prompt_name: str | None = None,
        dimensions: int | None = None,
        truncate: bool | None = None,
    ) -> PreparedRequest[Array]:
        """An embedder's vectors, a row for each text. `truncate=True` cuts a text past the model's limit."""
        options = {"prompt_name": prompt_name, "dimensions": dimensions, "normalize": bool(dimensions) or None}
        request = tasks.task_request(tasks.listed(texts), options | {"truncate": truncate})
        return PreparedRequest("POST", _task_path(model, "feature-extraction"), tasks.read_embeddings, *request)

    @Operation
    def rerank(
        self, model: str, query: str, documents: tasks.Texts, *, top: int | None = None, truncate: bool | None = None
    ) -> PreparedRequest[list[tasks.Ranked]]:
        """The documents, or the `top` few, in the order of how well they answer the query."""
        options = {"top_k": top, "truncate": truncate, "function_to_apply": "sigmoid"}
        request = tasks.task_request({"query": query, "documents": tasks.listed(documents)}, options)
        return PreparedRequest("POST", _task_path(model, "text-ranking"), tasks.read_ranking, *request)

    @Operation
    def predict(self, /, model: str, inputs: Any, task: str | None = None, **parameters: Any) -> PreparedRequest[Any]:
        """As `Model.predict`, with the answer as lists and dicts. An image is `bytes` or a `Path`."""
        request = tasks.task_request(inputs, parameters)
        return PreparedRequest(
            "POST", _task_path(model, task), lambda response: orjson.loads(response.content), *request
        )

    @Operation
    def classify(
        self,
        model: str,
        inputs: tasks.Texts | tasks.Image,
        *,
        top: int = 5,
        version: Version = None,
        truncate: bool | None = None,
    ) -> PreparedRequest[list[list[tasks.Prediction]]]:
        """For each input, its `top` classes, the best first. A `str` is a text; an image is `bytes` or a `Path`."""
        path = f"{_path('/v2/models', model, version)}/classify?top={quote(str(top))}"
        return PreparedRequest("POST", path, tasks.read_predictions, *tasks.classify_request(inputs, truncate))

    @Operation
    def live(self) -> PreparedRequest[bool]:
        """Whether the server's process is healthy."""
        return PreparedRequest("GET", "/v2/health/live", _succeeded, answers=(200, 400, 503))

    @Operation
    def ready(self, model: str | None = None, *, version: Version = None) -> PreparedRequest[bool]:
        """Whether the server, or one model, takes requests."""
        path = "/v2/health" if model is None else _path("/v2/models", model, version)
        return PreparedRequest("GET", f"{path}/ready", _succeeded, answers=(200, 400, 404, 503))

    @Operation
    def server_metadata(self) -> PreparedRequest[Document]:
        """The server's `name`, `version` and `extensions`."""
        return PreparedRequest("GET", "/v2", _document)

    @Operation
    def metadata(self, model: str, *, version: Version = None) -> PreparedRequest[Document]:
        """A model's `versions`, and the name, datatype and shape of its `inputs` and `outputs`."""
        return PreparedRequest("GET", _path("/v2/models", model, version), _document)

    @Operation
    def statistics(self, model: str | None = None, *, version: Version = None) -> PreparedRequest[list[Document]]:
        """Request counts and times, an entry for each version of one model or of all."""
        path = "/v2/models" if model is None else _path("/v2/models", model, version)
        return PreparedRequest("GET", f"{path}/stats", lambda response: list(response.json()["model_stats"]))

    @Operation
    def index(self) -> PreparedRequest[list[Document]]:
        """Every version of every model: its `name`, `version`, `state`, and the `reason` if it does not serve."""
        return PreparedRequest("POST", "/v2/repository/index", lambda response: list(response.json()))

    @Operation
    def put_layer(
        self,
        name: str,
        op: str,
        attributes: Mapping[str, Any] | None = None,
        tensors: Mapping[str, Array] | None = None,
        *,
        stage: bool = False,
    ) -> PreparedRequest[NewVersion]:
        """Store a one-layer model, described by its constructor's arguments, and return its version."""
        body, headers = messages.layer_request(op, attributes or {}, tensors or {})
        return PreparedRequest("PUT", _upload_path("layers", name, stage=stage), _new_version, body, headers)

    @Operation
    def push(
        self,
        name: str,
        path: str | os.PathLike[str],
        *,
        progress: Progress | None = None,
        stage: bool = False,
        if_changed: bool = False,
    ) -> PreparedRequest[NewVersion]:
        """Upload an ONNX file, inlining any external weights, and return its version.

        `progress` is called with the bytes sent and the total.
        With `stage`, the version answers by number only, until `promote`.
        With `if_changed`, bytes that are served already add no version, and the result is `unchanged`.
        """
        upload = partial(prepare_upload, Path(path), progress)
        return PreparedRequest(
            "PUT",
            _upload_path("models", name, stage=stage, if_changed=if_changed),
            _new_version,
            upload,
            messages.BINARY_CONTENT,
        )

    @Operation
    def delete(self, model: str, *, version: Version = None) -> PreparedRequest[None]:
        """Delete one version of a model or, without `version`, all of them."""
        return PreparedRequest("DELETE", _path("/v2/repository/models", model, version), _nothing)

    @Operation
    def promote(self, model: str, *, version: Version = None) -> PreparedRequest[NewVersion]:
        """Make a staged version the default, by default the newest, and return it."""
        path = _path("/v2/repository/models", model)
        return PreparedRequest("POST", f"{path}/promote", _new_version, _naming(version), messages.JSON_CONTENT)

    @Operation
    def rollback(self, model: str, *, version: Version = None) -> PreparedRequest[str]:
        """Serve `version`, by default the last one that served and was not rejected, and return it."""
        path = _path("/v2/repository/models", model)
        return PreparedRequest("POST", f"{path}/rollback", _version, _naming(version), messages.JSON_CONTENT)

    @Operation
    def load(self, model: str) -> PreparedRequest[None]:
        """Bring a model into memory now, and serve it again if it was unloaded."""
        return PreparedRequest("POST", f"{_path('/v2/repository/models', model)}/load", _nothing)

    @Operation
    def unload(self, model: str) -> PreparedRequest[None]:
        """Stop serving a model, keeping its files."""
        return PreparedRequest("POST", f"{_path('/v2/repository/models', model)}/unload", _nothing)


def infer_path(model: str, version: Version) -> str:
    """The route that runs a model."""
    return f"{_path('/v2/models', model, version)}/infer"


def _path(prefix: str, name: str, version: Version = None) -> str:
    path = f"{prefix}/{_segment('the model name', name)}"
    return path if version is None else f"{path}/versions/{_segment('version', str(version))}"


def _task_path(model: str, task: str | None) -> str:
    """The model may be an `owner/name`."""
    parts = model.removeprefix("hf://").split("/", 1)
    path = "/models/" + "/".join(_segment("the model name", part) for part in parts)
    return path if task is None else f"{path}/pipeline/{_segment('task', task)}"


def _upload_path(kind: str, name: str, **switches: bool) -> str:
    query = "&".join(f"{switch}=true" for switch, is_on in switches.items() if is_on)
    return _path(f"/v2/repository/{kind}", name) + (query and f"?{query}")


def _naming(version: Version) -> bytes:
    return json.dumps({} if version is None else {"version": str(version)}).encode()


def _segment(what: str, text: str) -> str:
    # These would change the route: deleting version ".." would delete the whole model.
    if text in ("", ".", "..") or "/" in text:
        raise InvalidArgument(f"{what} is {text!r}, but must be a plain name, not a path")
    return quote(text, safe="", errors="surrogateescape")


def _succeeded(response: httpx.Response) -> bool:
    return response.status_code == 200


def _document(response: httpx.Response) -> Document:
    return dict(response.json())


def _version(response: httpx.Response) -> str:
    return str(response.json()["version"])


def _new_version(response: httpx.Response) -> NewVersion:
    document = response.json()
    version = NewVersion(document["version"])
    version.warnings = tuple(map(str, document.get("warnings", ())))
    version.unchanged = bool(document.get("unchanged"))
    return version


def _nothing(_: httpx.Response) -> None:
    return None
