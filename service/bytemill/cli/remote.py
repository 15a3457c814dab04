"""The arguments and options shared by the commands that talk to a server."""

from collections.abc import Iterable, Mapping
from typing import Annotated

import typer

from bytemill.cli.columns import printable
from bytemill.tensors import Array

ModelName = Annotated[str, typer.Argument(metavar="MODEL", help="The model's name, as `bytemill ls` shows it.")]
Url = Annotated[str, typer.Option("--url", "-u", envvar="BYTEMILL_URL", metavar="URL", help="The server.")]
Token = Annotated[
    str | None,
    typer.Option(
        "--token",
        envvar=["BYTEMILL_TOKEN", "BYTEMILL_ADMIN_TOKEN", "BYTEMILL_API_KEY"],
        metavar="TOKEN",
        help="The server's admin token or API key.",
    ),
]
Version = Annotated[
    str | None, typer.Option("--version", metavar="N", help="Use this version, not the one being served.")
]
Truncate = Annotated[
    bool | None,
    typer.Option(
        "--truncate/--no-truncate",
        envvar="BYTEMILL_TRUNCATE",
        help="Cut a text that is past the model's token limit, or refuse it.  [default: as the server does]",
    ),
]


def truncation(truncate: bool | None, inputs: Mapping[str, Array]) -> dict[str, bool]:
    """The parameters of an infer request. A model that takes no text is sent none."""
    return {"truncate": truncate} if truncate is not None and "text" in inputs else {}


def print_warnings(warnings: Iterable[str]) -> None:
    """Show a server's warnings about a version."""
    for warning in warnings:
        typer.echo(f"warning: {printable(warning)}", err=True)
