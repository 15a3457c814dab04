"""The arguments and options shared by the commands that talk to a server."""

from collections.abc import Iterable
from typing import Annotated

import typer

from bytemill.cli.columns import printable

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


def print_warnings(warnings: Iterable[str]) -> None:
    """Show a server's warnings about a version."""
    for warning in warnings:
        typer.echo(f"warning: {printable(warning)}", err=True)
