"""A model that has been read and understood, and can be written and run in any precision."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable

from bytemill.conversion.building.onnx_file import Chunks
from bytemill.conversion.check.comparison import Run
from bytemill.conversion.check.sample_sets import SampleSet

COMPARED_SAMPLES = 64


class Draft(ABC):
    """`precision` is the source's own. In an int8 model, the matrices named by `in_int16` stay in that."""

    kind: str
    precision = "float32"
    default_precision: str
    needs_calibration = False  # for int8
    max_tokens: int | None = None
    notes: tuple[str, ...] = ()
    source_bytes = 0  # what the file would take in its own precision; known once it has been written

    @abstractmethod
    def write(self, precision: str, in_int16: Collection[str] = ()) -> Chunks: ...

    @abstractmethod
    def samples(self) -> SampleSet:
        """The user's, or else made-up ones."""

    @abstractmethod
    def runs(self, samples: SampleSet, precision: str, in_int16: Collection[str] = ()) -> Iterable[Run]:
        """The outputs for each sample, in its own precision or one that has been written."""

    @property
    def towers(self) -> tuple["Draft", ...]:
        """The parts of it that take inputs of their own, and are checked by themselves."""
        return (self,)

    def for_calibration(self) -> "Draft":
        """The same model as one whole graph."""
        return self
