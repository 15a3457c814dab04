"""`bytemill infer`."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, TypeVar

import numpy as np
import typer

from bytemill.cli.remote import ModelName, Parameters, TaskName, Token, Truncate, Url, Version, request_parameters
from bytemill.cli.tensor_files import read_inputs, write_outputs
from bytemill.client.clients import DEFAULT_URL, Client
from bytemill.client.errors import ServerError
from bytemill.client.messages import tensor_specs
from bytemill.errors import InvalidArgument
from bytemill.inputs.image_settings import IMAGE_INPUT
from bytemill.tensors import Array

_TEXTS_PER_REQUEST = 256

T = TypeVar("T")


def infer(
    model: ModelName,
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="INPUT",
            help="A .npy or .npz file; or else texts, .txt or .jsonl files with a text on each line, or image files. "
            "NAME= before one says which input it is for.",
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
        int | None, typer.Option(min=1, metavar="K", help="Give each output's K highest scores, as score:index:label.")
    ] = None,
    draw: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the image with a detector's boxes drawn on it.")
    ] = None,
    task: TaskName = None,
    parameter: Parameters = None,
    truncate: Truncate = None,
    version: Version = None,
    url: Url = DEFAULT_URL,
    token: Token = None,
) -> None:
    """Run a served model on texts, images or arrays saved by NumPy, and print or save its outputs.

    `bytemill ls MODEL` shows the inputs that it takes. An array of another dtype is converted if its values fit.

    \b
    Examples:
      bytemill infer resnet-50 cat.jpg --top 5
      bytemill infer detr-resnet-50 street.jpg --draw boxes.jpg
      bytemill infer all-MiniLM-L6-v2 "a cat" "a dog" -o vectors.npy
      bytemill infer reranker query="Where do penguins live?" passages.txt --top 3
      bytemill infer sentiment reviews.txt --task text-classification --top 1
      bytemill infer nli news.txt --task zero-shot-classification -p candidate_labels=sport,art
      bytemill infer pool x=rows.npy offsets=offsets.npy -o pooled.npy
    """
    with Client(url, token=token) as client:
        metadata = client.metadata(model, version=version)
        names = select or [tensor["name"] for tensor in metadata["outputs"]]
        if output:
            _check_destination(output, names)
        inputs = read_inputs(files, tensor_specs(metadata["inputs"]))
        if draw:
            from bytemill.cli import drawing  # imports Pillow

            drawing.check_drawing(draw, inputs, task)
            task = drawing.TASK
        parameters = request_parameters(truncate, inputs, task, parameter)
        if task:
            if output or select:
                raise InvalidArgument(
                    "--task and --draw print a line of JSON for each answer, with no --output or --select"
                )
            ask = partial(client.infer, model, version=version, parameters={"top_k": top} | parameters)
            go_together = task in ("text-ranking", "sentence-similarity")
            for reply in _replies(ask, [inputs] if go_together else _in_requests(inputs)):
                typer.echo("\n".join(json.dumps(json.loads(answer)) for answer in reply["answer"]))
                if draw:
                    drawing.draw_boxes(inputs[IMAGE_INPUT].item(), json.loads(reply["answer"][0]), draw)
            return
        shapes = [spec.shape for spec in tensor_specs(metadata["outputs"]) if spec.name in names]
        # --top ranks a reranker's texts against each other, so those must go together.
        by_row = all(shape[:1] == (-1,) and -1 not in shape[1:] and (shape[1:] or not top) for shape in shapes)
        ask = partial(
            client.infer, model, version=version, outputs=names, classification=top or 0, parameters=parameters
        )
        replies = list(_replies(ask, _in_requests(inputs) if by_row else [inputs]))
    outputs = {name: _joined(name, [reply[name] for reply in replies]) for name in names}
    if output:
        write_outputs(output, outputs)
    for name, array in outputs.items():
        shown = np.char.decode(array.astype(bytes), errors="replace") if top else array
        heading = f"{name}: {f'top {top}' if top else array.dtype} {list(array.shape)}"
        typer.echo(f"{heading} written to {output}" if output else f"{heading}\n{shown}")


def _joined(name: str, parts: list[Array]) -> Array:
    """Each reply's `offsets` start from 0."""
    if name == "offsets" and parts[1:] and parts[0].dtype.kind == "i":
        return np.concatenate([[0], *map(np.diff, parts)]).cumsum()
    return np.concatenate(parts) if parts[1:] else parts[0]


def _replies(ask: Callable[[dict[str, Array]], T], parts: Sequence[dict[str, Array]]) -> Iterator[T]:
    """A refusal gets the place of its text or image among all that were given."""
    for index, part in enumerate(parts):
        try:
            yield ask(part)
        except ServerError as error:
            message = error.message
            if IMAGE_INPUT in part and parts[1:]:
                message = f"image {index + 1} of {len(parts)}: {message}"
            elif found := re.match(r"text (\d+)", message):
                message = f"text {int(found[1]) + index * _TEXTS_PER_REQUEST}{message[found.end() :]}"
            raise ServerError(message, error.status) from None


def _in_requests(inputs: dict[str, Array]) -> list[dict[str, Array]]:
    """Each text or image is answered by itself, so there may be more of them than one request can hold."""
    name, step = (IMAGE_INPUT, 1) if inputs.keys() == {IMAGE_INPUT} else ("text", _TEXTS_PER_REQUEST)
    count = inputs[name].size if name in inputs and inputs.keys() <= {"query", name} else 0
    if not count or not all(array.dtype.hasobject and array.shape in ((1,), (count,)) for array in inputs.values()):
        return [inputs]
    parts = (slice(start, start + step) for start in range(0, count, step))
    return [{name: array[part] if len(array) > 1 else array for name, array in inputs.items()} for part in parts]


def _check_destination(path: Path, names: Sequence[str]) -> None:
    if path.suffix.lower() not in (".npy", ".npz"):
        raise InvalidArgument(f"--output is {path}, but must end in .npy or .npz")
    if path.suffix.lower() == ".npy" and len(names) != 1:
        raise InvalidArgument(f"{path} can hold one of the outputs {', '.join(names)}: use .npz, or --select one")
