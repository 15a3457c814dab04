"""What every task has, and the checks on fields that tasks and routes share."""

import copy
import reprlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Generic, Literal, NamedTuple, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from bytemill.errors import BadField
from bytemill.inputs.description import Kinds
from bytemill.inputs.labels import ClassNames
from bytemill.inputs.options import RunOptions
from bytemill.tensors import Array, Tensors

Options = TypeVar("Options", bound=BaseModel)
Result = TypeVar("Result")


def _as_names(value: object) -> object:
    """A string lists names between commas, since gRPC's parameters have no lists. A large body's strings are bytes."""
    if isinstance(value, str):
        return [name.strip() for name in value.split(",") if name.strip()]
    if isinstance(value, list | tuple):
        return [name.decode() if isinstance(name, bytes) else name for name in value]
    return value


Positive = Annotated[int, Field(ge=1)]
Names = Annotated[list[str], BeforeValidator(_as_names)]

# Memory for an answer as JSON: the longest float32 with its comma, and an object, counting the time to build it.
FLOAT_BYTES, ENTRY_BYTES = 16, 256
ALSO = "also"


class TextOptions(BaseModel):
    """The options of every task that takes text. None leaves the choice to the model or the server."""

    truncate: bool | None = Field(None, description="Whether a text past the model's token limit is cut, or refused.")
    truncation_direction: Literal["left", "right", "Left", "Right"] | None = Field(
        None, description="The end that is cut off."
    )
    prompt_name: str | None = Field(None, description="One of the model's prompts, to put before each text.")

    def for_run(
        self,
        *,
        cuts: bool = False,
        normalize: bool | None = None,
        dimensions: int | None = None,
        max_text_tokens: int | None = None,
    ) -> RunOptions:
        """`cuts` is for an API whose own default is to cut long texts."""
        truncate = (cuts or None) if self.truncate is None else self.truncate
        side = self.truncation_direction and ("left" if self.truncation_direction.lower() == "left" else "right")
        return RunOptions(truncate, side, self.prompt_name, max_text_tokens, normalize, dimensions)


class Request(NamedTuple, Generic[Result]):
    """What the model is to run, and how its outputs become a result, which takes about `result_bytes` as JSON."""

    feeds: dict[str, Any]
    options: RunOptions
    finish: Callable[[Tensors], Result]
    result_bytes: int
    also: "Request[Array] | None" = None  # for the model's other tower. `finish` finds its result under ALSO

    @property
    def runs(self) -> "list[Request[Any]]":
        return [self.also, self] if self.also else [self]

    def result(self, outputs: Sequence[Tensors]) -> Result:
        """From the outputs of each of its `runs`."""
        return self.finish({**outputs[1], ALSO: self.also.finish(outputs[0])} if self.also else outputs[0])


class Task(ABC, Generic[Options, Result]):
    """One thing that one model can do. It runs nothing itself, so a server and `Model.predict` share all of it.

    `prepare` and `answer` follow Hugging Face's inference API. A route of another API calls the method that `prepare`
    ends in, such as `embed` or `rank`, and words the result in its own way.
    """

    name: ClassVar[str]
    noun: ClassVar[str]  # for a model that has this task, with its article
    kinds: ClassVar[Kinds]  # the models to choose from, for a request that names none
    options_type: ClassVar[type[Any]]
    is_listed = True

    @staticmethod
    @abstractmethod
    def suits(inputs: object) -> bool:
        """Whether inputs of this form are meant for this task."""

    @classmethod
    def fit(cls, inputs: object, parameters: Collection[str]) -> tuple[bool, int]:
        """Where a request names no task, it is meant for the one with the highest."""
        return cls.suits(inputs), sum(name in cls.options_type.model_fields for name in parameters)

    @abstractmethod
    def prepare(self, inputs: object, options: Options) -> Request[Result]:
        """Check the inputs, and make a request of them."""

    def inputs_in(self, tensors: Mapping[str, list[Any]]) -> object:
        """What `prepare` takes, from the elements of an infer request's tensors."""
        if len(tensors) != 1 or "query" in tensors:
            raise BadField("inputs", f"{self.name} takes one input, and no query; it is given {shown([*tensors])}")
        return next(iter(tensors.values()))

    def answer(self, result: Result, inputs: object) -> Any:
        """A result as Hugging Face's clients expect it."""
        return result

    def options_from(self, parameters: Mapping[str, object]) -> Options:
        """An unknown parameter is refused, since it may ask for something that would not be done."""
        known, given = self.options_type.model_fields, given_options(parameters)
        for name in given:
            if name not in known:
                raise BadField(name[:100], f"{self.name} has no parameter {name[:100]!r}; it has {', '.join(known)}")
        options: Options = validated(self.options_type, given)
        return options

    def with_labels(self, labels: Mapping[str, ClassNames]) -> Self:
        """This task, with other names for the classes of the model's outputs."""
        return self


class LabelledTask(Task[Options, Result]):
    """A task that names the classes of one output."""

    _output: str
    _labels: Sequence[str]

    def _label(self, number: int) -> str:
        return self._labels[number] if 0 <= number < len(self._labels) else f"LABEL_{number}"

    def with_labels(self, labels: Mapping[str, ClassNames]) -> Self:
        twin = copy.copy(self)
        twin._labels = labels[self._output].names if self._output in labels else self._labels
        return twin


def given_options(parameters: Mapping[str, object]) -> dict[str, object]:
    """Those that are set. transformers' pipelines call `truncate` by another name."""
    return {("truncate" if name == "truncation" else name): one for name, one in parameters.items() if one is not None}


def validated(kind: type[Options], fields: Mapping[str, object]) -> Options:
    """Raises BadField for the first field that is wrong."""
    try:
        return kind.model_validate(fields, strict=True)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(str(part)[:100] for part in first["loc"][:2])
        if first["type"] == "missing":
            raise BadField(field, f"the body has no {field}, which this route needs") from None
        wanted = first["msg"].replace("Input should", "it must").replace("a valid boolean", "true or false")
        raise BadField(field, f"{field} is {shown(first['input'])}; {wanted}") from None


def shown(value: object) -> str:
    """A value that a caller sent, for an error."""
    if isinstance(value, bytes):  # a long string of a large body
        value = value[:60].decode(errors="ignore")
    return "null" if value is None else reprlib.repr(value)
