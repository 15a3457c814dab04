"""The arguments and options shared by the commands that talk to a server."""

import json
from collections.abc import Collection, Iterable
from typing import Annotated, Any

import typer

from bytemill.cli.columns import printable
from bytemill.errors import InvalidArgument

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
TaskName = Annotated[
    str | None, typer.Option("--task", metavar="NAME", help="Ask for a task's answers, such as token-classification's.")
]
Parameters = Annotated[
    list[str] | None,
    typer.Option("--parameter", "-p", metavar="NAME=VALUE", help="As JSON or text, such as top_k=3. May be repeated."),
]


def request_parameters(
    truncate: bool | None, inputs: Collection[str], task: str | None, given: list[str] | None
) -> dict[str, Any]:
    """The parameters of an infer request. A model that takes no text is not sent `truncate`."""
    parameters: dict[str, Any] = {"truncate": truncate} if truncate is not None and "text" in inputs else {}
    known = ("prompt_name", "dimensions", "normalize", "truncation_direction") if "text" in inputs else ("seed",)
    for name, equals, value in (entry.partition("=") for entry in given or ()):
        if not (equals and (task or name in known)):
            raise InvalidArgument(f"--parameter takes NAME=VALUE, and needs --task for any name but {', '.join(known)}")
        try:
            parameters[name] = json.loads(value)
        except ValueError:
            parameters[name] = value
    return parameters | {"task": task} if task else parameters


def print_warnings(warnings: Iterable[str]) -> None:
    """Show a server's warnings about a version."""
    for warning in warnings:
        typer.echo(f"warning: {printable(warning)}", err=True)
