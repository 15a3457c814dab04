"""`bytemill ls`."""

import json
from typing import Annotated, Any

import typer
from rich.filesize import decimal

from bytemill.cli.columns import format_columns
from bytemill.cli.remote import Token, Url
from bytemill.client.clients import DEFAULT_URL, Client


def ls(
    model: Annotated[
        str | None, typer.Argument(metavar="MODEL", help="Show this model's inputs and outputs instead.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the server's JSON.")] = False,
    url: Url = DEFAULT_URL,
    token: Token = None,
) -> None:
    """List every version of every model on a server, with the reason for any that does not serve.

    \b
    Examples:
      bytemill ls
      bytemill ls resnet
    """
    with Client(url, token=token) as client:
        answer = client.index() if model is None else client.metadata(model)
    if as_json:
        typer.echo(json.dumps(answer, indent=2))
    elif isinstance(answer, dict):
        typer.echo(_describe(answer))
    elif answer:
        typer.echo(format_columns([["NAME", "VERSION", "SIZE", "STATE", "NOTE"], *map(_row, answer)], right=(1, 2)))
    else:
        typer.echo("The server has no models. Add one with `bytemill push`.", err=True)


def _row(entry: dict[str, Any]) -> list[str]:
    # Other servers send only the name, and perhaps the version, state and reason.
    notes = [entry.get(mark) and mark for mark in ("default", "staged", "rejected")]
    notes += [entry.get("resident") and "in memory", entry.get("reason")]
    size = decimal(entry["size"]) if entry.get("size") else ""
    return [entry["name"], entry.get("version") or "", size, entry.get("state", ""), ", ".join(filter(None, notes))]


def _describe(metadata: dict[str, Any]) -> str:
    rows = [
        [role, tensor["name"], tensor["datatype"], str(tensor["shape"])]
        for role in ("input", "output")
        for tensor in metadata[f"{role}s"]
    ]
    return f"{metadata['name']}, versions {', '.join(metadata.get('versions', []))}\n{format_columns(rows)}"
