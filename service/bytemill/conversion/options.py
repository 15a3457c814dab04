"""What a conversion is asked to do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from bytemill.conversion.sources.config import Config
from bytemill.errors import InvalidArgument
from bytemill.inputs.image_settings import BoxLayout
from bytemill.inputs.labels import Labels

Pooling = Literal["mean", "cls", "max", "last", "splade"]
Boxes = Literal[BoxLayout, "none"]


@dataclass(frozen=True, kw_only=True)
class Options:
    """As the arguments of `convert`, with its files read. None leaves the choice to the model."""

    precision: str | None = None
    max_tokens: int | None = None
    pooling: str | None = None
    prompt: Mapping[str, str] | None = None
    default_prompt: str | None = None
    samples: Path | None = None
    preprocess: Config | None = None
    full_decoding: bool | None = None
    labels: Labels | None = None
    boxes: Boxes | None = None

    def refuse(self, names: Sequence[str], reason: str) -> None:
        """These options do not apply."""
        for name in names:
            if getattr(self, name) not in (None, False):
                raise InvalidArgument(f"--{name.replace('_', '-')} is {reason}")
