"""`bytemill compare`."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from bytemill.cli import quantities
from bytemill.cli.columns import printable
from bytemill.cli.progress import shown_progress
from bytemill.conversion.check.comparison import Comparison, Contender, compare_runs
from bytemill.conversion.check.sample_runs import runs_of
from bytemill.conversion.check.sample_sets import samples_by_tower, samples_for
from bytemill.conversion.converting import convert
from bytemill.conversion.progress import Progress
from bytemill.conversion.sources.names import needs_conversion
from bytemill.errors import InvalidArgument
from bytemill.graph.onnx.files import ModelFiles
from bytemill.inputs.labels import ClassNames
from bytemill.runtime import Model
from bytemill.runtime.loading import load_files

THRESHOLD_MISSED = 3  # as for `bytemill load`


def _agreement(text: str) -> float:
    return 1.0 if text.replace(" ", "") in ("100%", "1.0") else quantities.share(text)


def compare(
    first: Annotated[
        str, typer.Argument(metavar="A", help="The reference: an ONNX file, a Hugging Face folder, or hf://owner/name.")
    ],
    second: Annotated[str, typer.Argument(metavar="B", help="The model to judge by it.")],
    samples: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Photos, .npy, .npz or .txt files.  [default: made-up inputs]"),
    ] = None,
    max_samples: Annotated[
        int, typer.Option(metavar="N", min=1, help="Use this many, from all over the folder.")
    ] = 1000,
    max_error: Annotated[
        float | None,
        typer.Option(parser=quantities.share, metavar="SHARE", help="Fail past this relative error, as in 5%."),
    ] = None,
    min_agreement: Annotated[
        float | None,
        typer.Option(parser=_agreement, metavar="SHARE", help="Fail below this top-1 agreement, as in 99%."),
    ] = None,
) -> None:
    """Run two models on the same samples, and show each output's error, the top-1 agreement, size and speed.

    It then lists the samples whose answers differ. A Hugging Face model runs in float32.
    The exit code is 3 if a threshold is missed.

    \b
    Example:
      bytemill compare float.onnx int8.onnx --samples photos --min-agreement 98%
    """
    with shown_progress() as progress:
        one, other = _loaded(first, progress), _loaded(second, progress)
    if len(towers := one[1].towers) != len(other[1].towers):
        raise InvalidArgument("a model with two towers can be compared only with another")
    missed: list[str] = []
    for index, own in enumerate(samples_by_tower(samples) if towers[1:] else [samples]):
        comparison = _compared((one[0], towers[index]), (other[0], other[1].towers[index]), own, max_samples)
        if min_agreement is not None and all(output.agreement is None for output in comparison.outputs):
            raise InvalidArgument("--min-agreement needs an output with classes, and there is none; use --max-error")
        missed += comparison.shortfalls(max_error, min_agreement)
    for shortfall in missed:
        typer.echo(f"failed: {shortfall}", err=True)
    raise typer.Exit(THRESHOLD_MISSED if missed else 0)


def _compared(
    one: tuple[Contender, Model], other: tuple[Contender, Model], samples: Path | None, max_samples: int
) -> Comparison:
    """It is printed too."""
    with shown_progress() as progress:
        taker = other[1] if other[1].image_settings else one[1]
        found = samples_for(taker, samples, max_samples)
        runs = zip(runs_of(one[1], found, other[1]), runs_of(other[1], found, one[1], progress), strict=True)
        comparison = compare_runs(one[0], other[0], runs, found.noun, found.are_real)
    typer.echo("\n".join(comparison.lines()))
    titles = [sample.title for sample in found.samples]
    labels = one[1].labels or other[1].labels
    names = labels.by_output(one[1].outputs) if labels else {}
    for output in comparison.outputs:
        if lines := output.differing(titles, names.get(output.name, ClassNames()).at):
            most = " most" if output.agreement is None else ""
            typer.echo("\n".join(map(printable, [f"samples that differ{most} in {output.name}:", *lines])))
    return comparison


def _loaded(source: str, progress: Progress) -> tuple[Contender, Model]:
    with tempfile.TemporaryDirectory(prefix="bytemill-") as folder:
        path = Path(source)
        if needs_conversion(source):
            convert(source, path := Path(folder, "model.onnx"), precision="float32", progress=progress)
        files = ModelFiles(path, external_data=True)
        model = load_files(files, None)
        size = sum((path.parent / name).stat().st_size for name in (path.name, *files.locations))
    return Contender(source, size), model
