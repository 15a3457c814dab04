"""`bytemill infer`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from bytemill.cli.remote import ModelName, Token, Url, Version
from bytemill.cli.tensor_files import read_inputs, write_outputs
from bytemill.client.clients import DEFAULT_URL, Client
from bytemill.client.messages import tensor_specs
from bytemill.errors import InvalidArgument


def infer(
    model: ModelName,
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="INPUT",
            help="FILE.npy for a model with one input; otherwise NAME=FILE.npy for each, or one FILE.npz of them all.",
        ),
    ],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Write to a .npy file, or several outputs to a .npz."),
    ] = None,
    select: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Ask only for this output. May be repeated.")
    ] = None,
    top: Annotated[
        int | None, typer.Option(min=1, metavar="K", help="Give each output's K highest scores, as score:index.")
    ] = None,
    version: Version = None,
    url: Url = DEFAULT_URL,
    token: Token = None,
) -> None:
    """Run a served model on arrays saved by NumPy, and print or save its outputs.

    `bytemill ls MODEL` shows the inputs that it takes. An array of another dtype is converted if its values fit.

    \b
    Examples:
      bytemill infer resnet photo.npy --top 5
      bytemill infer pool x=rows.npy offsets=offsets.npy -o pooled.npy
    """
    with Client(url, token=token) as client:
        metadata = client.metadata(model, version=version)
        names = select or [tensor["name"] for tensor in metadata["outputs"]]
        if output:
            _check_destination(output, names)
        inputs = read_inputs(files, tensor_specs(metadata["inputs"]))
        outputs = client.infer(model, inputs, version=version, outputs=names, classification=top or 0)
    if output:
        write_outputs(output, outputs)
    for name, array in outputs.items():
        shown = array.astype(bytes).astype(str) if top else array
        heading = f"{name}: {f'top {top}' if top else array.dtype} {list(array.shape)}"
        typer.echo(f"{heading} written to {output}" if output else f"{heading}\n{shown}")


def _check_destination(path: Path, names: Sequence[str]) -> None:
    if path.suffix.lower() not in (".npy", ".npz"):
        raise InvalidArgument(f"--output is {path}, but must end in .npy or .npz")
    if path.suffix.lower() == ".npy" and len(names) != 1:
        raise InvalidArgument(f"{path} can hold one of the outputs {', '.join(names)}: use .npz, or --select one")
