"""`bytemill rollback`."""

from typing import Annotated

import typer

from bytemill.cli.remote import ModelName, Token, Url
from bytemill.client.clients import DEFAULT_URL, Client


def rollback(
    model: ModelName,
    version: Annotated[
        str | None, typer.Option(metavar="N", help="The version to serve.  [default: the last good one]")
    ] = None,
    url: Url = DEFAULT_URL,
    token: Token = None,
) -> None:
    """Serve an earlier version of a model. Newer versions are kept, and the choice survives a restart.

    Without --version, it passes over staged versions and those that an earlier rollback left.

    \b
    Example:
      bytemill rollback resnet --version 2
    """
    with Client(url, token=token) as client:
        served = client.rollback(model, version=version)
    typer.echo(f"{model} version {served} is being served")
