"""`bytemill convert`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from bytemill.cli.progress import shown_progress
from bytemill.conversion import converting


class Precision(StrEnum):
    INT8 = "int8"
    FLOAT16 = "float16"
    FLOAT32 = "float32"


class Pooling(StrEnum):
    MEAN = "mean"
    CLS = "cls"
    MAX = "max"
    LAST = "last"


def convert(
    source: Annotated[
        str, typer.Argument(metavar="SOURCE", help="A Hugging Face folder, or hf://owner/name[@revision].")
    ],
    out: Annotated[Path, typer.Argument(metavar="OUT.onnx", help="The file to write.")],
    precision: Annotated[
        Precision | None, typer.Option(case_sensitive=False, help="How to store the weights.  [default: int8]")
    ] = None,
    max_tokens: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Cut longer texts to this.  [default: the model's limit]")
    ] = None,
    pooling: Annotated[
        Pooling | None,
        typer.Option(case_sensitive=False, help="How an embedder pools its tokens.  [default: the model's, or mean]"),
    ] = None,
    samples: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Measure the agreement on .txt files, with a text on each line."),
    ] = None,
    labels: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A classifier's labels, one on each line.")
    ] = None,
) -> None:
    """Convert a Hugging Face model to one ONNX file, with its tokenizer, prompts and labels inside.

    It measures how closely the result agrees with float32. If int8 falls short, the worst matrices stay in float16.

    \b
    Example:
      bytemill convert hf://sentence-transformers/all-MiniLM-L6-v2 minilm.onnx
    """
    with shown_progress() as progress:
        report = converting.convert(
            source,
            out,
            precision=precision and precision.value,
            max_tokens=max_tokens,
            pooling=pooling and pooling.value,
            samples=samples,
            labels=labels,
            progress=progress,
        )
    typer.echo(f"wrote {out}: " + "\n".join(report.lines()))
    if precision is None:
        typer.echo("int8 is the default; --precision chooses float16 or float32")
