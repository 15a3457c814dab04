"""`bytemill rm`."""

from typing import Annotated

import typer

from bytemill.cli.remote import ModelName, Token, Url
from bytemill.client.clients import DEFAULT_URL, Client


def rm(
    model: ModelName,
    version: Annotated[str | None, typer.Option(metavar="N", help="Delete only this version.")] = None,
    url: Url = DEFAULT_URL,
    token: Token = None,
) -> None:
    """Delete every version of a model from the server's repository, files included.

    To stop serving a bad version but keep it, use `bytemill rollback`.

    \b
    Example:
      bytemill rm resnet --version 3
    """
    with Client(url, token=token) as client:
        client.delete(model, version=version)
    typer.echo(f"deleted {model}" if version is None else f"deleted {model} version {version}")
