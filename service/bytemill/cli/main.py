"""The entry point: picks a command, imports only that one, and prints failures without a traceback."""

import sys
from importlib import import_module, metadata
from typing import Annotated

import typer

from bytemill.errors import Error

# Command NAME is the function NAME in bytemill/cli/NAME.py. Its summary stands here so that
# `bytemill --help` imports none of them.
COMMANDS = {
    "serve": "Serve a folder of models, one ONNX file, or a Hugging Face model.",
    "info": "Show the CPU, instruction set and threads in use.",
    "convert": "Convert a model to one ONNX file: quantize it, or make it take photos.",
    "compare": "Show how two models' answers, size and speed differ.",
    "inspect": "Show how a model would run.",
    "push": "Upload a model to a server, as its next version.",
    "promote": "Make a staged version of a model the default.",
    "ls": "List a server's models, or describe one.",
    "rm": "Delete a model, or one version, from a server.",
    "rollback": "Make a server go back to an earlier version of a model.",
    "infer": "Run a model on texts, tables, photos or NumPy files.",
    "load": "Measure a server's throughput and latency.",
}


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"bytemill {metadata.version('bytemill')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Fast, bit-exact CPU inference for text, image and other ONNX models. Every command has its own --help."""


def build_app(arguments: list[str]) -> typer.Typer:
    """The app for one command line: a command that it does not name is only a line of help."""
    app = typer.Typer(
        callback=_root,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    for name, summary in COMMANDS.items():
        function = getattr(import_module(f"bytemill.cli.{name}"), name) if name in arguments[:2] else lambda: None
        app.command(name, short_help=summary)(function)
    return app


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}"
    return str(error)


def main(arguments: list[str] | None = None) -> None:
    """Run one command line, by default the process's own. Always ends in SystemExit."""
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        build_app(arguments)(arguments, prog_name="bytemill")
    except (Error, OSError) as error:
        typer.echo(f"error: {_describe(error)}", err=True)
        sys.exit(1)
