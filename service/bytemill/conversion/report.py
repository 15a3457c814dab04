"""What a conversion has to say about its result."""

from dataclasses import dataclass
from typing import Literal, NamedTuple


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
    """What `bytemill.convert` returns. A float32 model has no `agreement`.

    `in_float16` names the matrices of an int8 model that were kept in float16, because with all of them in int8 the
    agreement was only `int8_agreement`.
    """

    kind: str
    precision: str
    max_tokens: int
    file_bytes: int
    matrix_count: int
    agreement: Agreement | None = None
    in_float16: tuple[str, ...] = ()
    int8_agreement: Agreement | None = None

    def lines(self) -> list[str]:
        lines = [
            f"{self.kind} in {self.precision}, {self.file_bytes / 1e6:.1f} MB, up to {self.max_tokens} tokens a text"
        ]
        if self.in_float16:
            lines.append(f"int8 alone fell short: {self.int8_agreement}")
            lines.append(f"kept the worst {len(self.in_float16)} of its {self.matrix_count} matrices in float16")
        if self.agreement:
            lines.append(f"agreement with float32: {self.agreement}")
        return lines
