"""A model that takes text: a front end that tokenizes, and a network that gives one row for each text."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bytemill.errors import BadField, InvalidArgument, UnsupportedModel, WrongDtype
from bytemill.graph.ir.nodes import Node
from bytemill.inputs.description import Description
from bytemill.inputs.options import RunOptions
from bytemill.inputs.text import NETWORK_INPUTS, Item, Items, Text, TextFrontEnd, Tokens, network_feeds, slices
from bytemill.runtime.model import FrontedModel, Model
from bytemill.runtime.schedule import Cost
from bytemill.runtime.work import Limits
from bytemill.runtime.work.texts import TextWork
from bytemill.tasks.scores import check_dimensions, shortened
from bytemill.tensors import Array, TensorSpec

# For each kind of model: its inputs, its output, and the outputs of its network, which all have this many axes.
_SIGNATURES = {
    "embedder": (("text",), "embedding", {"pooled", "normalized"}, 2),
    "reranker": (("query", "text"), "score", {"score"}, 1),
    "classifier": (("text",), "logits", {"logits"}, 2),
}


class TextModel(FrontedModel):
    """An embedder, reranker or text classifier. `run` takes lists or arrays of `str` or `bytes`."""

    description: Description

    def __init__(self, network: Model, description: Description, front_end: TextFrontEnd) -> None:
        self.description = description
        self.front_end = self.text_front_end = front_end
        self.takes_one_text = description.one_text_a_run and network.batching != "texts"
        self._input_names, self._output_name, network_outputs, rank = _SIGNATURES[description.kind]
        self._network_inputs = {spec.name for spec in network.inputs}
        _check_network(network, description, network_outputs, rank)
        inputs = tuple(TensorSpec(name, np.dtype(object), (-1,)) for name in self._input_names)
        output = network.outputs[0]._replace(name=self._output_name, shape=(-1, *network.outputs[0].shape[1:]))
        super().__init__(network, inputs, (output,), "rows")
        self.row_width = math.prod(output.shape[1:])

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Array]:
        tokens = self.front_end.tokenize(self.texts_of(feeds))
        if not self._limits.truncate:
            self.front_end.refuse_cuts(tokens)
        name = self._network_output(None)
        rows = [self.run_tokens(part)[name] for part in slices(tokens)]
        if not rows:
            return {spec.name: np.empty((0, *spec.shape[1:]), spec.dtype) for spec in self.outputs}
        return {self._output_name: rows[0] if len(rows) == 1 else np.concatenate(rows)}

    def work(self, feeds: Mapping[str, Any], options: RunOptions, limits: Limits) -> TextWork:
        limits.check_texts(len(texts := self.texts_of(feeds)))
        if options.dimensions is not None:
            if self.description.kind != "embedder":
                raise BadField("dimensions", f"dimensions is for embedders, and the model is a {self.description.kind}")
            check_dimensions(options.dimensions, self.row_width)
        return TextWork(self, texts, options, limits)

    def texts_of(self, feeds: Mapping[str, Any]) -> Sequence[Item]:
        """Check a request's inputs, and give them as `front_end.tokenize` takes them: a reranker's as pairs."""
        names = self._input_names
        if not isinstance(feeds, Mapping):
            raise InvalidArgument(f"the inputs are a {type(feeds).__name__}; they must be a dict with keys {[*names]}")
        if isinstance(items := feeds.get("text"), Items):
            return items
        for name in feeds:
            if name not in names:
                raise InvalidArgument(f"there is no input {name!r:.200}; the model takes {list(names)}")
        texts = self._listed(feeds, "text")
        if len(names) == 1:
            return texts
        queries = self._listed(feeds, "query")
        if len(queries) not in (1, len(texts)):
            raise InvalidArgument(f"there are {len(queries)} queries for {len(texts)} texts; give one, or one for each")
        return list(zip(queries * len(texts) if len(queries) == 1 else queries, texts, strict=True))

    def run_tokens(self, tokens: Sequence[Tokens]) -> dict[str, Array]:
        """Run one or more texts as one batch. Each of the network's outputs has a row for each text."""
        if self.takes_one_text and len(tokens) > 1:
            runs = [self.run_tokens([text]) for text in tokens]
            return {name: np.concatenate([run[name] for run in runs]) for name in runs[0]}
        outputs = self._network.run(self._feeds(tokens))
        for rows in outputs.values():
            if len(rows) != len(tokens):
                raise UnsupportedModel(f"the model's graph gave {len(rows)} rows for {len(tokens)} texts")
        return outputs

    def cost_of_tokens(self, tokens: Sequence[Tokens]) -> Cost:
        """What `run_tokens` would take."""
        if self.takes_one_text and len(tokens) > 1:
            return Cost.in_turn([self.cost_of_tokens([text]) for text in tokens])
        return self._network.cost(self._feeds(tokens))

    def answer(self, rows: Mapping[str, Array], options: RunOptions, which: slice) -> Array:
        """The model's output, from some of the rows that `run_tokens` gave.

        An embedding is cut to its first `dimensions`, and then normalized or not. By default the model decides which.
        """
        name = self._network_output(options.normalize)
        if options.dimensions in (None, self.row_width):
            return rows[name][which]
        return shortened(rows["pooled"][which], options.dimensions, normalize=name == "normalized")

    def cost(self, feeds: Mapping[str, Any]) -> Cost:
        """The work of all slices, and the memory of the largest."""
        return Cost.in_turn(
            [self.cost_of_tokens(part) for part in slices(self.front_end.tokenize(self.texts_of(feeds)))]
        )

    def steps(self, feeds: Mapping[str, Any]) -> list[Node]:
        return self._network.steps(self._as_one_batch(feeds))

    def profile(self, feeds: Mapping[str, Any]) -> list[float]:
        return self._network.profile(self._as_one_batch(feeds))

    @property
    def resident_bytes(self) -> int:
        return self._network.resident_bytes + self.front_end.resident_bytes

    def truncating(self) -> "TextModel":
        twin = copy.copy(self)
        twin._limits = Limits(truncate=True)
        return twin

    def _as_one_batch(self, feeds: Mapping[str, Any]) -> dict[str, Array]:
        if not (texts := self.texts_of(feeds)):
            raise InvalidArgument("there must be at least one text")
        return self._feeds(self.front_end.tokenize(texts[:1] if self.takes_one_text else texts))

    def _feeds(self, tokens: Sequence[Tokens]) -> dict[str, Array]:
        return network_feeds(tokens, self._network_inputs)

    def _network_output(self, normalize: bool | None) -> str:
        if self.description.kind != "embedder":
            return self._output_name
        return "normalized" if (self.description.normalize if normalize is None else normalize) else "pooled"

    def _listed(self, feeds: Mapping[str, Any], name: str) -> list[Any]:
        if name not in feeds:
            raise InvalidArgument(f"input {name!r} is missing; the model takes {list(self._input_names)}")
        value = feeds[name]
        if isinstance(value, list | tuple):
            return list(value)
        if isinstance(value, Text):
            return [value]
        array = np.asarray(value)
        if array.dtype.kind in "biuf" and array.ndim == 1 and array.size:
            raise WrongDtype(name, array.dtype, np.dtype(object))
        if array.ndim != 1 or (array.dtype.kind not in "OSTU" and array.size):
            found = f"{array.dtype} {list(array.shape)}" if array.ndim else f"of type {type(value).__name__}"
            raise InvalidArgument(f"input {name!r} is {found}; it must be a list of texts, as BYTES with one axis")
        return list(array.tolist())


def _check_network(network: Model, description: Description, outputs: set[str], rank: int) -> None:
    """An upload's description may not fit its graph."""
    inputs = {name: dtype if shape == (-1,) else None for name, dtype, shape in network.inputs}
    needed, row_counts = ({"ids"}, (-1, 1)) if description.one_text_a_run else ({"ids", "offsets"}, (-1,))
    if not needed <= inputs.keys() or not inputs.items() <= NETWORK_INPUTS.items():
        raise UnsupportedModel(
            "a text model's graph must take int32 ids and int64 offsets, and may take int32 positions and types, "
            f"each with one free axis; it takes {list(inputs)!r:.200}"
        )
    (dtype, shape), *others = {spec[1:] for spec in network.outputs}
    fits = not others and dtype == np.float32 and len(shape) == rank and shape[0] in row_counts and -1 not in shape[1:]
    if not fits or {spec.name for spec in network.outputs} != outputs:
        names = " and ".join(sorted(outputs))
        raise UnsupportedModel(f"this {description.kind}'s graph must give {names}: float32, a row for each text")
    if description.kind == "classifier" and len(description.labels) != shape[-1]:
        raise UnsupportedModel(f"the model has {len(description.labels)} labels for {shape[-1]} logits")
