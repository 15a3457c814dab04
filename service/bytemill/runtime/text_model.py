"""A model that takes text: a front end that tokenizes, and a network that gives a row for each text or token."""

import copy
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from bytemill.errors import InvalidArgument, UnsupportedModel, WrongDtype
from bytemill.graph.ir.nodes import Node
from bytemill.inputs.description import Description
from bytemill.inputs.options import DEFAULT_OPTIONS, RunOptions
from bytemill.inputs.prefix import PREFIX, PREFIX_INPUTS, Prefix, prefix_width
from bytemill.inputs.text import NETWORK_INPUTS, Item, Items, Text, TextFrontEnd, Tokens, network_feeds, slices
from bytemill.inputs.windows import windows
from bytemill.runtime.feeds import check_names
from bytemill.runtime.model import FrontedModel, Model
from bytemill.runtime.schedule import Cost
from bytemill.runtime.text_outputs import OUTPUTS
from bytemill.runtime.work import Limits
from bytemill.runtime.work.texts import TextWork, WindowWork
from bytemill.tensors import Array, Tensors, TensorSpec


class TextModel(FrontedModel):
    """A text model of any kind. `run` takes lists or arrays of `str` or `bytes`."""

    description: Description

    def __init__(self, network: Model, description: Description, front_end: TextFrontEnd) -> None:
        self.description = description
        self.front_end = self.text_front_end = front_end
        self.takes_one_text = description.one_text_a_run and network.batching != "texts"
        self._network_inputs = {spec.name for spec in network.inputs}
        self.prefix_width = prefix_width(network.inputs, network.outputs)
        _check_inputs(network, description, PREFIX_INPUTS if self.prefix_width else {})
        self.answers = answers = OUTPUTS[description.kind](
            description, [y for y in network.outputs if y.name != PREFIX]
        )
        self._input_names = answers.inputs
        self.token_work = network.packed_bytes // 2  # a guess: each token meets most weights once
        inputs = tuple(TensorSpec(name, np.dtype(object), (-1,)) for name in answers.inputs)
        super().__init__(network, inputs, answers.specs, "rows")

    def run(self, feeds: Mapping[str, Any], seed: int = 0) -> dict[str, Array]:
        tokens = self._tokenize(self.texts_of(feeds))
        if not self._limits.truncate:
            self.front_end.refuse_cuts(tokens)
        whole, prefix = slice(0, None), Prefix(self.prefix_width)
        return self.answers.joined(
            [self.answer(self.run_tokens(part, prefix), part, whole) for part in slices(tokens, prefix=prefix)]
        )

    def work(self, feeds: Mapping[str, Any], options: RunOptions, limits: Limits) -> TextWork:
        limits.check_texts(len(texts := self.texts_of(feeds)))
        self.answers.check(options)
        return (WindowWork if self.answers.reads_windows else TextWork)(self, texts, options, limits)

    def texts_of(self, feeds: Mapping[str, Any]) -> Sequence[Item]:
        """Check a request's inputs, and give them as `front_end.tokenize` takes them: a reranker's as pairs."""
        if isinstance(feeds, Mapping) and isinstance(items := feeds.get("text"), Items):
            return items
        check_names(feeds, names := self._input_names)
        texts = self._listed(feeds, "text")
        if len(names) == 1:
            return texts
        queries = self._listed(feeds, "query")
        if len(queries) not in (1, len(texts)):
            raise InvalidArgument(f"there are {len(queries)} queries for {len(texts)} texts; give one, or one for each")
        return list(zip(queries * len(texts) if len(queries) == 1 else queries, texts, strict=True))

    def run_tokens(self, tokens: Sequence[Tokens], prefix: Prefix | None = None) -> dict[str, Array]:
        """Run one or more texts as one batch. With a `prefix`, they share their first tokens through it."""
        if self.takes_one_text and len(tokens) > 1:
            runs = [self.run_tokens([text]) for text in tokens]
            return {name: np.concatenate([run[name] for run in runs]) for name in runs[0]}
        outputs = self._network.run(feeds := self._feeds(tokens, prefix))
        if (keys := outputs.pop(PREFIX, None)) is not None and prefix:
            prefix.keys = keys
        for name, rows in outputs.items():
            is_by_token = tokens[0].by_token if "pooled_offsets" in feeds else name in self.answers.by_token
            if len(rows) != len(feeds["ids"] if is_by_token else tokens):
                raise UnsupportedModel(f"the model's graph gave {len(rows)} rows for {len(tokens)} texts")
        return outputs

    def cost_of_tokens(self, tokens: Sequence[Tokens], prefix: Prefix | None = None) -> Cost:
        """What `run_tokens` would take."""
        if self.takes_one_text and len(tokens) > 1:
            return Cost.in_turn([self.cost_of_tokens([text]) for text in tokens])
        return self._network.cost(self._feeds(tokens, prefix))

    def answer(
        self, rows: Tensors, tokens: Sequence[Tokens], which: slice, options: RunOptions = DEFAULT_OPTIONS
    ) -> Tensors:
        """A request's share of the `rows` that `run_tokens` gave for `tokens`."""
        return self.answers.part(rows, tokens, which, options)

    def cost(self, feeds: Mapping[str, Any]) -> Cost:
        """The work of all slices, and the memory of the largest."""
        return Cost.in_turn([self.cost_of_tokens(part) for part in slices(self._tokenize(self.texts_of(feeds)))])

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
        return self._feeds(self._tokenize(texts)[: 1 if self.takes_one_text else None])

    def _tokenize(self, texts: Sequence[Item]) -> list[Tokens]:
        if not self.answers.reads_windows:
            return self.front_end.tokenize(texts)
        found = (windows(self.front_end, text, index, DEFAULT_OPTIONS) for index, text in enumerate(texts))
        return [window for some in found for window in some if window]

    def _feeds(self, tokens: Sequence[Tokens], prefix: Prefix | None = None) -> dict[str, Array]:
        if not self.prefix_width:
            return network_feeds(tokens, self._network_inputs)
        rests, feeds = (prefix or Prefix(self.prefix_width, shares=False)).split(tokens)
        return network_feeds(rests, self._network_inputs) | feeds

    def _listed(self, feeds: Mapping[str, Any], name: str) -> list[Any]:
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


def _check_inputs(network: Model, description: Description, checked: Collection[str]) -> None:
    """An upload's description may not fit its graph."""
    inputs = {name: dtype if shape == (-1,) else None for name, dtype, shape in network.inputs if name not in checked}
    needed = {"ids"} if description.one_text_a_run else {"ids", "offsets"}
    if not needed <= inputs.keys() or not inputs.items() <= NETWORK_INPUTS.items():
        raise UnsupportedModel(
            "a text model's graph must take int32 ids and int64 offsets, and may take int32 positions and types, "
            f"each with one free axis; it takes {list(inputs)!r:.200}"
        )
