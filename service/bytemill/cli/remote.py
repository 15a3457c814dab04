"""The arguments and options shared by the commands that talk to a server."""

from typing import Annotated

import typer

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
