"""`bytemill infer`."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from bytemill.cli.batches import numbered
from bytemill.cli.bulk import Bulk, Question
from bytemill.cli.destinations import check_destination
from bytemill.cli.input_arguments import Inputs, as_arrays, find_inputs
from bytemill.cli.model_options import PrecisionOption
from bytemill.cli.remote import Parameters, TaskName, Token, Truncate, Url, Version, request_parameters
from bytemill.cli.rows import JSON_LINES, STANDARD_STREAM, TABLES, Layout, Row, Rows
from bytemill.cli.runners import Local, Runner, Served
from bytemill.cli.writers import ANSWER, ARRAYS, OFFSETS, RECORDS, ArrayWriter, RankingWriter, RecordWriter, Writer
from bytemill.client.clients import DEFAULT_URL
from bytemill.client.errors import ConnectionFailed
from bytemill.errors import InvalidArgument
from bytemill.tensors import Array


def infer(
    context: typer.Context,
    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL",
            help="A served model's name; or to run with no server, hf://owner/name, FILE.onnx or a model's folder.",
        ),
    ],
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="INPUT",
            help="Texts; .txt, .jsonl, .csv or .tsv files of them; photos, or folders of them; .npy or .npz files. "
            "NAME= before one says which input it is for.",
        ),
    ],
    *,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Write arrays to .npy or .npz, or each row with its answer to .csv, .jsonl or -.",
        ),
    ] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(metavar="[query=]NAME", help="The column that has the texts, or the queries.  [default: text]"),
    ] = None,
    encoding: Annotated[str, typer.Option(metavar="NAME", help="Of the files of texts, such as cp1252.")] = "UTF-8",
    skip_bad: Annotated[bool, typer.Option("--skip-bad", help="Warn of a bad row or photo, and go on.")] = False,
    start: Annotated[int, typer.Option(min=0, metavar="N", help="Pass over the first N rows or photos.")] = 0,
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
    precision: PrecisionOption = None,
    version: Version = None,
    url: Url = DEFAULT_URL,
    token: Token = None,
) -> None:
    """Run a model on any number of texts or photos, or on arrays saved by NumPy, and print or save its outputs.

    `bytemill ls MODEL` shows the inputs that it takes. An array of another dtype is converted if its values fit.

    \b
    Examples:
      bytemill infer resnet-50 cat.jpg --top 5
      bytemill infer detr-resnet-50 street.jpg --draw boxes.jpg
      bytemill infer hf://sentence-transformers/all-MiniLM-L6-v2 docs.jsonl --column body -o vectors.npy
      bytemill infer hf://microsoft/resnet-50 photos --task image-classification -o labels.csv
      bytemill infer reranker query="Where do penguins live?" passages.txt --top 3
      bytemill infer nli news.csv --task zero-shot-classification -p candidate_labels=sport,art
      bytemill infer pool.onnx x=rows.npy offsets=offsets.npy -o pooled.npy
    """
    with ExitStack() as stack:
        names_server = bool(version) or getattr(context.get_parameter_source("url"), "name", "") == "COMMANDLINE"
        is_source = "/" in model or model.lower().endswith(".onnx") or model in (".", "..")
        runner: Runner | None = None
        if precision and (names_server or not (is_source or Path(model).is_dir())):
            raise InvalidArgument("--precision is for a model's source; a served model has the server's")
        if names_server or not (is_source or precision):
            try:
                runner = served = Served(model, version, url, token)
                stack.enter_context(served.client)
            except ConnectionFailed:
                if names_server or url != DEFAULT_URL or not Path(model).is_dir():
                    raise
                typer.echo(f"note: no server is at {url}, so the folder ./{model} is run here", err=True)
        runner = runner or Local(model, precision, bool(truncate))
        layout = _layout(column or [], encoding)
        inputs = find_inputs(files, runner.inputs, layout)
        paths = [part.path for given in inputs.values() if isinstance(given, list) for part in given if part.path]
        has_table = any(path.suffix.lower() in JSON_LINES + TABLES for path in paths)
        if column and not has_table:
            raise InvalidArgument("--column is for .jsonl, .csv and .tsv files, and none is given")
        if layout.query and "query" in inputs:
            raise InvalidArgument("input 'query' is given twice")
        task = task or ("object-detection" if draw else None)
        parameters = request_parameters(truncate, inputs, task, parameter)
        question = Question(runner, parameters, _output_names(runner, select, task), top)
        name = _row_input(question, inputs)
        if not name and (start or skip_bad or task):
            raise InvalidArgument("--task, --draw, --start and --skip-bad need inputs that are all texts or all photos")
        if output:
            _check_format(output, question, has_rows=bool(name))
            check_destination(output, files, must_be_new=start > 0)
        if not name:
            outputs = question.of(as_arrays(inputs, runner.inputs))
            with _writer(output, question, wants_records=False) as writer:
                writer.write([], outputs)
            return

        parts = _parts(name, inputs.pop(name))
        queries = as_arrays(inputs, runner.inputs).get("query", np.empty(0)).tolist()
        rows = numbered(parts, queries)
        if draw:
            from bytemill.cli import drawing  # imports Pillow

            drawing.check_drawing(draw, len(photos := list(islice(rows, 2))) * (name != "text"), task)
            check_destination(draw, [photos[0].origin])
            rows = iter(photos)
        has_folder = any(path.is_dir() for path in paths)
        listing = None
        if output and output.suffix.lower() in ARRAYS and (has_folder or skip_bad):
            check_destination(listing := output.with_suffix(".rows.txt"), files)
        writer = _writer(output, question, has_table or has_folder, listing)
        if task == "text-ranking" or (top and not task and _is_reranker(runner)):
            if task and (layout.query or queries[1:]):
                raise InvalidArgument("text-ranking takes one query; without --task, each pair gets its score")
            writer = RankingWriter(writer, parameters.get("top_k", top), parameters.get("function_to_apply"))
            question = question if task else replace(question, top=None)
        if not (task or top) and OFFSETS in (spec.name for spec in runner.outputs):
            question = replace(question, names=list(dict.fromkeys([*question.names, OFFSETS])))
        prints = isinstance(writer, RecordWriter) and output in (None, STANDARD_STREAM) and sys.stdout.isatty()
        Bulk(question, name, start, skip_bad).run(parts, rows, writer, shows_progress=not prints)
        if draw and isinstance(file := photos[0].value, bytes):
            drawing.draw_boxes(file, question.latest[ANSWER][0], draw)


def _layout(columns: Sequence[str], encoding: str) -> Layout:
    found: dict[str, str] = {}
    for column in columns:
        name, _, header = column.partition("=") if column.startswith(("text=", "query=")) else ("text", "", column)
        if found.setdefault(name, header) != header:
            raise InvalidArgument("--column is given twice; give one for the texts, and a reranker's as query=NAME")
    return Layout(**found, encoding=encoding)


def _output_names(runner: Runner, select: list[str] | None, task: str | None) -> list[str]:
    if task and select:
        raise InvalidArgument("--select is for a model's own outputs, and not for a task's answer")
    names = [spec.name for spec in runner.outputs]
    for name in select or ():
        if name not in names:
            raise InvalidArgument(f"there is no output {name!r}; the model gives {names}")
    return [ANSWER] if task else list(dict.fromkeys(select or names))


def _is_reranker(runner: Runner) -> bool:
    return [spec.name for spec in runner.inputs] == ["query", "text"]


def _row_input(question: Question, inputs: Inputs) -> str | None:
    """The input whose elements are each answered by themselves, if there is one."""
    runner, name = question.runner, "text" if "text" in inputs else "image"
    if name not in inputs or not inputs.keys() <= {"query", name}:
        return None
    specs = [spec for spec in runner.inputs if spec.name in inputs]
    if any(not spec.dtype.hasobject or spec.shape != (-1,) for spec in specs):
        return None
    if any(isinstance(given, np.ndarray) and given.ndim != 1 for given in inputs.values()):
        return None
    # --top on an output with one axis holds all its rows against each other.
    rank = 2 if question.top and not _is_reranker(runner) else 1
    shapes = [spec.shape for spec in runner.outputs if spec.name in question.names]
    return name if all(shape[:1] == (-1,) and len(shape) >= rank for shape in shapes) else None


def _parts(name: str, given: Array | list[Rows]) -> list[Rows]:
    if isinstance(given, list):
        return given
    return [Rows(lambda: (Row(value, f"{name} {at}") for at, value in enumerate(given.tolist())), given.__len__)]


def _check_format(path: Path, question: Question, has_rows: bool) -> None:
    suffix = ".jsonl" if path == STANDARD_STREAM else path.suffix.lower()
    if question.task and suffix not in RECORDS:
        raise InvalidArgument(f"--output is {path}, but a task's answers go to .jsonl or .csv; arrays need no --task")
    if suffix not in (suffixes := ARRAYS + RECORDS if has_rows else ARRAYS):
        raise InvalidArgument(f"--output is {path}, but must end in {' or '.join(suffixes)}")
    if suffix == ".npy" and question.names[1:]:
        names = ", ".join(question.names)
        raise InvalidArgument(f"{path} can hold one of the outputs {names}: use .npz, or --select one")


def _writer(path: Path | None, question: Question, wants_records: bool, listing: Path | None = None) -> Writer:
    if (path and path.suffix.lower() in ARRAYS) or not (path or question.task or wants_records):
        return ArrayWriter(path, question.names, question.top, listing)
    return RecordWriter(None if path == STANDARD_STREAM else path, question.names, not (path or wants_records))
