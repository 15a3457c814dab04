"""`bytemill push`."""

from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, SpinnerColumn, TextColumn, TransferSpeedColumn

from bytemill.cli.remote import Token, Url
from bytemill.client.clients import DEFAULT_URL, Client
from bytemill.errors import InvalidArgument
from bytemill.serving.names import is_name, name_like


def push(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The ONNX file.")],
    name: Annotated[
        str | None,
        typer.Option("--name", "-n", metavar="MODEL", help="The name to serve it under.  [default: the file's stem]"),
    ] = None,
    url: Url = DEFAULT_URL,
    token: Token = None,
) -> None:
    """Upload an ONNX model as the next version of its name, and serve it.

    Weights in a separate file, as PyTorch exports them, are inlined on the way. If the server refuses the
    model, the version that it serves stays.

    \b
    Example:
      bytemill push resnet50.int8.onnx --name resnet
    """
    if name is None:
        name = file.stem
        if not is_name(name):
            raise InvalidArgument(f"{name!r} cannot be a model's name: choose one, as in --name {name_like(name)}")
    console = Console(stderr=True)
    columns = SpinnerColumn(), TextColumn("{task.description}"), BarColumn(), DownloadColumn(), TransferSpeedColumn()
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    with Client(url, token=token) as client, bar:
        task = bar.add_task("reading", total=None)

        def show(sent: int, total: int) -> None:
            bar.update(task, completed=sent, total=total, description="uploading" if sent < total else "packing")

        version = client.push(name, file, progress=show)
    typer.echo(f"{name} version {version} is being served")
