"""`bytemill push`."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, SpinnerColumn, TextColumn, TransferSpeedColumn

from bytemill.cli.model_options import DefaultPrompt, PrecisionOption, Prompts
from bytemill.cli.progress import shown_progress
from bytemill.cli.remote import Token, Url, print_warnings
from bytemill.client.clients import DEFAULT_URL, Client
from bytemill.conversion.sources.names import default_name
from bytemill.errors import InvalidArgument
from bytemill.serving.names import is_name, name_like
from bytemill.serving.setting_types import prompts_in


def push(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="An ONNX file, a Hugging Face folder, or hf://owner/name.")
    ],
    name: Annotated[
        str | None,
        typer.Option("--name", "-n", metavar="MODEL", help="The name to serve it under.  [default: the file's stem]"),
    ] = None,
    stage: Annotated[
        bool, typer.Option("--stage", help="Let it answer by number only, until `bytemill promote`.")
    ] = False,
    if_changed: Annotated[
        bool, typer.Option("--if-changed", help="Add no version if the same bytes are being served.")
    ] = False,
    labels: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The names of its classes: one on each line, or a config.json.")
    ] = None,
    precision: PrecisionOption = None,
    prompt: Prompts = None,
    default_prompt: DefaultPrompt = None,
    url: Url = DEFAULT_URL,
    token: Token = None,
) -> None:
    """Upload a model as the next version of its name, and serve it.

    Weights in a separate file, as PyTorch exports them, are inlined on the way. A Hugging Face model is
    converted first. If the server refuses the model, the version that it serves stays.

    \b
    Example:
      bytemill push resnet50.int8.onnx --name resnet
    """
    if name is None:
        name = default_name(file)
        if not is_name(name):
            raise InvalidArgument(f"{name!r} cannot be a model's name: choose one, as in --name {name_like(name)}")
    prompts = prompts_in(prompt or []) or None
    options = {"labels": labels, "precision": precision, "prompts": prompts, "default_prompt": default_prompt}
    console = Console(stderr=True)
    columns = SpinnerColumn(), TextColumn("{task.description}"), BarColumn(), DownloadColumn(), TransferSpeedColumn()
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    with Client(url, token=token) as client, _as_onnx_file(file, options) as path, bar:
        task = bar.add_task("reading", total=None)

        def show(sent: int, total: int) -> None:
            bar.update(task, completed=sent, total=total, description="uploading" if sent < total else "packing")

        version = client.push(name, path, progress=show, stage=stage, if_changed=if_changed)
    print_warnings(version.warnings)
    if version.unchanged:
        typer.echo(f"{name} version {version} has the same bytes, so no version was added")
    elif stage:
        typer.echo(f"{name} version {version} is staged; serve it with `bytemill promote {name} --version {version}`")
    else:
        typer.echo(f"{name} version {version} is being served")


@contextmanager
def _as_onnx_file(source: Path, options: dict[str, Any]) -> Iterator[Path]:
    if source.is_file() and all(value is None for value in options.values()):
        yield source
        return
    from bytemill.conversion.converting import convert

    with tempfile.TemporaryDirectory(prefix="bytemill-") as folder:
        path = Path(folder, "model.onnx")
        with shown_progress() as progress:
            report = convert(source, path, **options, progress=progress)
        typer.echo("converted: " + "\n".join(report.lines()), err=True)
        yield path
