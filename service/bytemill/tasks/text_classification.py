"""The likeliest labels of each text, or pair of texts."""

from collections.abc import Mapping, Sequence

from bytemill.errors import BadField
from bytemill.inputs.description import Activation
from bytemill.inputs.options import RunOptions
from bytemill.inputs.text import Item, Items
from bytemill.tasks.classification import Classes, Classification, ScoreOptions
from bytemill.tasks.inputs import first_of, is_image, listed, texts_in
from bytemill.tasks.task import Request, TextOptions


class Options(TextOptions, ScoreOptions):
    pass


class TextClassification(Classification[Options]):
    """The answer has a list of every label for each input, for one input too."""

    name, noun, kinds, options_type = "text-classification", "a classifier", ("classifier",), Options

    @staticmethod
    def suits(inputs: object) -> bool:
        return "text" in first if isinstance(first := first_of(inputs), Mapping) else not is_image(inputs)

    def prepare(self, inputs: object, options: Options) -> Request[Classes]:
        if isinstance(given := listed(inputs), list):
            items = [item_in(f"inputs[{index}]", entry, allow_blank=True) for index, entry in enumerate(given)]
        else:
            items = [item_in("inputs", given, allow_blank=True)]
        return self.classify(items, options.for_run(), options.top_k, options.function_to_apply)

    def classify(
        self, items: Sequence[Item], options: RunOptions, top: int | None, activation: Activation | None = None
    ) -> Request[Classes]:
        return self._request("text", Items(items), options, top, activation)


def item_in(place: str, value: object, *, allow_blank: bool = False) -> Item:
    """A text, or a pair as `["a", "b"]` or as `{"text": "a", "text_pair": "b"}`."""
    if isinstance(value, Mapping) and "text" in value:
        value = [value["text"]] if value.get("text_pair") is None else [value["text"], value["text_pair"]]
    texts = texts_in(place, value, allow_blank=allow_blank)
    if len(texts) > 2:
        raise BadField(
            place, f'{place} has {len(texts)} strings; it must be a text or a pair. A batch is [["a"], ["b"]]'
        )
    return texts[0] if len(texts) == 1 else (texts[0], texts[1])
