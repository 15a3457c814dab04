"""`bytemill promote`."""

from typing import Annotated

import typer

from bytemill.cli.remote import ModelName, Token, Url, print_warnings
from bytemill.client.clients import DEFAULT_URL, Client


def promote(
    model: ModelName,
    version: Annotated[
        str | None, typer.Option(metavar="N", help="The staged version to serve.  [default: the newest]")
    ] = None,
    url: Url = DEFAULT_URL,
    token: Token = None,
) -> None:
    """Make a version that was pushed with --stage the default. `bytemill rollback` undoes it.

    \b
    Example:
      bytemill promote resnet
    """
    with Client(url, token=token) as client:
        served = client.promote(model, version=version)
    print_warnings(served.warnings)
    typer.echo(f"{model} version {served} is being served")
