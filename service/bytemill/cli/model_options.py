"""The options of a conversion that several commands take."""

from typing import Annotated

import typer

from bytemill.precisions import Precision

PrecisionOption = Annotated[
    Precision | None,
    typer.Option(case_sensitive=False, help="What the model computes in.  [default: the model's usual]"),
]
Prompts = Annotated[
    list[str] | None, typer.Option("--prompt", metavar="NAME=TEXT", help="A prefix for texts, beside the model's own.")
]
DefaultPrompt = Annotated[
    str | None, typer.Option(metavar="NAME", help="The prompt that applies where a request names none.")
]
