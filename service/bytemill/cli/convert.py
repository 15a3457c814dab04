"""`bytemill convert`."""

from pathlib import Path
from typing import Annotated

import typer

from bytemill.cli.model_options import DefaultPrompt, PrecisionOption, Prompts
from bytemill.cli.progress import shown_progress
from bytemill.conversion import converting
from bytemill.conversion.options import Boxes, Pooling
from bytemill.serving.setting_types import prompts_in


def convert(
    source: Annotated[
        str,
        typer.Argument(metavar="SOURCE", help="A Hugging Face folder, hf://owner/name[@revision], or an ONNX file."),
    ],
    out: Annotated[Path, typer.Argument(metavar="OUT.onnx", help="The file to write.")],
    precision: PrecisionOption = None,
    max_tokens: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Cut longer texts to this.  [default: the model's limit]")
    ] = None,
    pooling: Annotated[
        Pooling | None,
        typer.Option(case_sensitive=False, help="How an embedder pools its tokens.  [default: the model's, or mean]"),
    ] = None,
    prompt: Prompts = None,
    default_prompt: DefaultPrompt = None,
    samples: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Photos, .npy, .npz or .txt files, to calibrate and compare on."),
    ] = None,
    preprocess: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A preprocessor_config.json or timm's config.json, to take image files."),
    ] = None,
    full_decoding: Annotated[
        bool | None,
        typer.Option(
            "--full-decoding/--reduced-decoding",
            help="Decode a large JPEG whole, or at a reduced size, which is quicker and can change a close decision."
            "  [default: full, or a converted file's own]",
        ),
    ] = None,
    labels: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The names of the classes: one on each line, or a config.json.")
    ] = None,
    boxes: Annotated[
        Boxes | None,
        typer.Option(case_sensitive=False, help="The layout of a detector's outputs.  [default: as its file tells]"),
    ] = None,
) -> None:
    """Convert a model to one ONNX file, with its tokenizer or image preparation, and its labels, inside.

    An ONNX file keeps its precision by default. A Hugging Face model becomes int16 if it gives labels, and otherwise
    int8. After narrowing, it shows how closely the result agrees with the source.

    \b
    Examples:
      bytemill convert hf://sentence-transformers/all-MiniLM-L6-v2 minilm.onnx
      bytemill convert float.onnx int16.onnx --precision int16
      bytemill convert float.onnx int8.onnx --precision int8 --samples photos --preprocess preprocessor_config.json
    """
    with shown_progress() as progress:
        report = converting.convert(
            source,
            out,
            precision=precision,
            max_tokens=max_tokens,
            pooling=pooling,
            samples=samples,
            preprocess=preprocess,
            full_decoding=full_decoding,
            labels=labels,
            boxes=boxes,
            prompts=prompts_in(prompt or []),
            default_prompt=default_prompt,
            progress=progress,
        )
    typer.echo(f"wrote {out}: " + "\n".join(report.lines(warnings=False)))
    if precision is None and report.comparison:
        typer.echo(f"{report.precision} is the default for this model; --precision chooses another")
    for warning in report.warnings:
        typer.echo(f"warning: {warning}", err=True)
