"""What a conversion has to say about its result."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from bytemill.conversion.check.comparison import Comparison

_INT8_REMEDY = (
    "; use --precision int16, which is about as accurate as float16 and needs no samples. "
    "`bytemill compare` lists the samples that differ"
)


class Agreement(NamedTuple):
    """A model against itself in float32: the mean and the lowest cosine, or the mean and the largest logit error."""

    measure: Literal["cosine", "logit"]
    mean: float
    worst: float
    samples: int

    def __str__(self) -> str:
        if self.measure == "cosine":
            return f"mean cosine {self.mean:.5f}, lowest {self.worst:.5f}, on {self.samples} texts"
        return f"logits differ by {self.mean:.4f} on average and {self.worst:.4f} at most, on {self.samples} texts"


@dataclass(frozen=True)
class Report:
    """What `bytemill.convert` returns. A model whose weights were not narrowed has no `comparison`.

    The fields from `max_tokens` on are a text model's. `in_int16` names the matrices of an int8 model that were kept
    in int16, because with all of them in int8 the `agreement` was only `int8_agreement`.
    """

    kind: str
    precision: str
    file_bytes: int
    comparison: Comparison | None = None
    notes: tuple[str, ...] = ()
    max_tokens: int | None = None
    matrix_count: int = 0
    agreement: Agreement | None = None
    in_int16: tuple[str, ...] = ()
    int8_agreement: Agreement | None = None

    @property
    def warnings(self) -> list[str]:
        """A sentence for each output that agrees poorly with the source's."""
        remedy = _INT8_REMEDY if self.precision == "int8" else ""
        poor = self.comparison.poor_outputs() if self.comparison else []
        return [f"agreement is poor: {problem}{remedy}" for problem in poor]

    def lines(self, *, warnings: bool = True) -> list[str]:
        limit = f", up to {self.max_tokens} tokens a text" if self.max_tokens else ""
        lines = [f"{self.kind} in {self.precision}, {self.file_bytes / 1e6:.1f} MB{limit}"]
        if self.in_int16:
            lines.append(f"int8 alone fell short: {self.int8_agreement}")
            lines.append(f"kept the worst {len(self.in_int16)} of its {self.matrix_count} matrices in int16")
        if self.agreement:
            lines.append(f"agreement with float32: {self.agreement}")
        lines += self.comparison.lines() if self.comparison else []
        return [*lines, *self.notes, *(f"warning: {warning}" for warning in self.warnings if warnings)]
