"""What every loaded model offers, whether it takes tensors, texts or image files."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from bytemill.errors import InvalidArgument
from bytemill.graph.ir.nodes import Graph, Node
from bytemill.inputs.options import RunOptions
from bytemill.runtime.schedule import Cost
from bytemill.runtime.work import Limits, Work
from bytemill.runtime.work.tensors import TensorWork
from bytemill.tensors import Array, TensorSpec

if TYPE_CHECKING:  # these import pydantic
    from bytemill.inputs.description import Description
    from bytemill.inputs.image_settings import ImageSettings
    from bytemill.inputs.labels import Labels
    from bytemill.inputs.text import TextFrontEnd
    from bytemill.tasks import Task

Feeds = Mapping[str, Any]


class Model(ABC):
    """What `bytemill.load` returns. Any number of threads may run it at once.

    `inputs` and `outputs` describe its tensors. `batching` says whether requests may be joined along axis 0 ("rows")
    or by their offsets ("sequences"), each still getting the bits that it would get alone. `precision` is that
    of its narrowest weights: int8, int16, float16 or float32.
    """

    image_settings: "ImageSettings | None" = None  # of a model that takes image files
    description: "Description | None" = None  # of a model that takes text
    text_front_end: "TextFrontEnd | None" = None  # likewise
    known_tasks: Sequence["Task[Any, Any]"] = ()
    _limits = Limits()

    def __init__(
        self,
        inputs: tuple[TensorSpec, ...],
        outputs: tuple[TensorSpec, ...],
        batching: str | None,
        packed_bytes: int,
        from_cache: bool,
        precision: str,
    ) -> None:
        self.inputs, self.outputs, self.batching = inputs, outputs, batching
        self.packed_bytes, self.from_cache, self.precision = packed_bytes, from_cache, precision
        self.labels: Labels | None = None  # the names of its classes, if its file holds them
        self.remarks: tuple[str, ...] = ()  # why a part of it runs more slowly than it might

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(spec.name for spec in specs) for specs in (self.inputs, self.outputs))
        return f"<bytemill.Model ({inputs}) -> ({outputs})>"

    @abstractmethod
    def run(self, feeds: Feeds, seed: int = 0) -> dict[str, Array]:
        """Every output by name, as new arrays, for every input by name.

        `seed` chooses the draw of any random operators, if the model takes tensors.
        """

    @property
    def tasks(self) -> tuple[str, ...]:
        """What `predict` can do, by Hugging Face's names. A model that takes tensors has none."""
        return tuple(task.name for task in self.known_tasks if task.is_listed)

    def predict(self, inputs: Any, task: str | None = None, **parameters: Any) -> Any:
        """The answer that a server gives on `POST /models/{name}`. Without `task`, the arguments choose one."""
        chosen = self.task_for(inputs, task, [name for name, value in parameters.items() if value is not None])
        request = chosen.prepare(inputs, chosen.options_from(parameters))
        outputs = [self.work(run.feeds, run.options, self._limits).run_alone() for run in request.runs]
        return chosen.answer(request.result(outputs), inputs)

    def task_for(self, inputs: object, name: str | None = None, parameters: Collection[str] = ()) -> "Task[Any, Any]":
        """The task of this name, or else the first that best suits the inputs and the names of the parameters."""
        if not self.known_tasks:
            raise InvalidArgument("the model has no task, and gives only its outputs; use the infer route, or `run`")
        if name is None:
            return max(self.known_tasks, key=lambda task: task.fit(inputs, parameters))
        for task in self.known_tasks:
            if task.name == name:
                return task
        raise InvalidArgument(f"the model has no task {name!r:.100}; it has {', '.join(self.tasks)}")

    def work(self, feeds: Feeds, options: RunOptions, limits: Limits) -> Work:
        """What `run` does, for a scheduler to do in turns."""
        return TensorWork(self, feeds, limits, options.seed)

    def truncating(self) -> "Model":
        """This model, but cutting a text that is past its token limit instead of refusing it."""
        return self

    @property
    def network(self) -> "Model":
        """The part of it that takes tensors."""
        return self

    @property
    def towers(self) -> tuple["Model", ...]:
        """The parts of it that take inputs of their own: most often just itself."""
        return (self,)

    def photo_feeds(self, file: bytes, title: str) -> dict[str, Array]:
        """The inputs of `network` for one image file, which errors call by its `title`."""
        raise InvalidArgument(
            f"{title} is a photo, and the model takes tensors; give .npy or .npz files, or say how photos are "
            "prepared with `bytemill convert --preprocess`"
        )

    @abstractmethod
    def cost(self, feeds: Feeds) -> Cost:
        """Check `feeds`, and say what running them would take, without allocating any of it.

        Where sizes depend on values, that is exact for the first stage, and otherwise a guess from the latest run.
        """

    def quick_cost(self, feeds: Feeds) -> Cost | None:
        """`cost` for an event loop: None where that would take long."""
        return None

    @property
    @abstractmethod
    def graph(self) -> Graph: ...

    @abstractmethod
    def steps(self, feeds: Feeds) -> list[Node]:
        """The node that each step of a run on `feeds` computes. All stages but the last have to run for that."""

    @abstractmethod
    def profile(self, feeds: Feeds) -> list[float]:
        """Run once, and give the seconds that each of `steps` took."""

    @property
    @abstractmethod
    def resident_bytes(self) -> int:
        """The memory held between runs: weights, programs, schedules and working memory."""

    @abstractmethod
    def trim(self) -> None:
        """Free the programs, schedules and working memory. Later runs make them again."""


class FrontedModel(Model):
    """A model that turns what people send into tensors, and runs its `network` on those."""

    def __init__(
        self, network: Model, inputs: tuple[TensorSpec, ...], outputs: tuple[TensorSpec, ...], batching: str | None
    ) -> None:
        super().__init__(inputs, outputs, batching, network.packed_bytes, network.from_cache, network.precision)
        self._network, self.remarks = network, network.remarks

    @property
    def network(self) -> Model:
        return self._network

    @property
    def graph(self) -> Graph:
        return self._network.graph

    @property
    def resident_bytes(self) -> int:
        return self._network.resident_bytes

    def trim(self) -> None:
        self._network.trim()
