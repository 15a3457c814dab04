"""What `bytemill infer` runs: a model on a server, or one in this process. Both give the same answers."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import orjson

from bytemill.cli.progress import shown_progress
from bytemill.conversion.loading import default_cache, load, load_folder
from bytemill.conversion.sources.names import local_path, missing_source, needs_conversion
from bytemill.errors import Error, InvalidArgument
from bytemill.runtime.work import Limits
from bytemill.tensors import Tensors, TensorSpec

Feeds = Mapping[str, Any]


class Runner(Protocol):
    """`parameters` are those of an infer request."""

    inputs: Sequence[TensorSpec]
    outputs: Sequence[TensorSpec]

    def run(self, feeds: Feeds, parameters: Mapping[str, Any], names: Sequence[str], top: int | None) -> Tensors:
        """The outputs of these names, or the `top` classes of each."""

    def answers(self, feeds: Feeds, parameters: Mapping[str, Any]) -> Sequence[Any]:
        """The entries of the answer of the task that the parameters name."""


class Served:
    def __init__(self, name: str, version: str | None, url: str, token: str | None) -> None:
        from bytemill.client.clients import Client  # imports httpx
        from bytemill.client.messages import tensor_specs

        self.client, self._name, self._version = Client(url, token=token), name, version
        try:
            metadata = self.client.metadata(name, version=version)
        except Error:
            self.client.close()
            raise
        self.inputs: Sequence[TensorSpec] = tensor_specs(metadata["inputs"])
        self.outputs: Sequence[TensorSpec] = tensor_specs(metadata["outputs"])

    def run(self, feeds: Feeds, parameters: Mapping[str, Any], names: Sequence[str], top: int | None) -> Tensors:
        return self.client.infer(
            self._name, feeds, version=self._version, outputs=names, classification=top or 0, parameters=parameters
        )

    def answers(self, feeds: Feeds, parameters: Mapping[str, Any]) -> Sequence[Any]:
        return list(map(orjson.loads, self.run(feeds, parameters, (), None)["answer"]))


class Local:
    def __init__(self, source: str, precision: str | None, truncate: bool) -> None:
        if needs_conversion(source):
            with shown_progress(lambda _: None) as progress:
                root = local_path(source, progress)
                model = load_folder(root, default_cache(), precision=precision, progress=progress)
        elif local_path(source).exists():
            model = load(source, default_cache(), precision=precision, truncate=False)
        else:
            raise missing_source(source, "an ONNX file, a model's folder, or the name of a served model with --url")
        self._model, self._limits = model.truncating() if truncate else model, Limits(truncate=truncate)
        self.inputs: Sequence[TensorSpec] = model.inputs
        self.outputs: Sequence[TensorSpec] = model.outputs

    def run(self, feeds: Feeds, parameters: Mapping[str, Any], names: Sequence[str], top: int | None) -> Tensors:
        model = self._model
        if parameters.keys() <= {"truncate", "seed"}:
            outputs = model.run(feeds, parameters.get("seed", 0))
        else:
            from bytemill.tasks.feature_extraction import EmbeddingOptions  # imports pydantic
            from bytemill.tasks.task import validated

            given = validated(EmbeddingOptions, parameters)
            options = given.for_run(normalize=given.normalize, dimensions=given.dimensions)
            outputs = model.work(feeds, options, self._limits).run_alone()
        if not top:
            return {name: outputs[name] for name in names}
        from bytemill.inputs.labels import ClassNames
        from bytemill.serving.classification import top_classes

        labels = model.labels.by_output(model.outputs) if model.labels else {}
        return {name: top_classes(outputs[name], top, labels.get(name, ClassNames())) for name in names}

    def answers(self, feeds: Feeds, parameters: Mapping[str, Any]) -> Sequence[Any]:
        task = self._model.task_for(None, parameters["task"])
        if taken := parameters.keys() & {"self", "inputs"}:
            raise InvalidArgument(f"{task.name} has no parameter {taken.pop()!r}")
        lists = {name: x.ravel().tolist() if isinstance(x, np.ndarray) else x for name, x in feeds.items()}
        answers: Sequence[Any] = self._model.predict(task.inputs_in(lists), **parameters)
        return answers
