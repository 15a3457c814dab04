"""`bytemill.convert`: from a Hugging Face model to one self-contained ONNX file."""

import os
import secrets
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bytemill.binding import machine
from bytemill.conversion.agreement import Trial, choose_float16
from bytemill.conversion.builder import PRECISIONS, Builder
from bytemill.conversion.folder import Folder
from bytemill.conversion.onnx_file import Chunks, serialize
from bytemill.conversion.progress import Progress, no_progress
from bytemill.conversion.report import Report
from bytemill.conversion.samples import built_in_samples, read_lines, read_samples
from bytemill.conversion.sources import Source, local_path
from bytemill.conversion.text_network import INPUTS, POOLINGS, TextNetwork
from bytemill.errors import InvalidArgument
from bytemill.inputs.description import DESCRIPTION_KEY, TOKENIZER_KEY


def convert(
    source: Source,
    path: str | os.PathLike[str],
    *,
    precision: str | None = None,
    max_tokens: int | None = None,
    pooling: str | None = None,
    samples: str | os.PathLike[str] | None = None,
    labels: str | os.PathLike[str] | Sequence[str] | None = None,
    progress: Progress = no_progress,
) -> Report:
    """Convert a Hugging Face folder, or `hf://owner/name[@revision]`, to an ONNX file that holds its tokenizer too.

    `precision` is int8 (the default), float16 or float32. `max_tokens`, `pooling` and `labels` overrule the folder.
    Agreement with float32 is measured on built-in text, or on the lines of the .txt files in the folder `samples`.
    The file appears whole or not at all.
    """
    for name, value, choices in (("precision", precision, PRECISIONS), ("pooling", pooling, POOLINGS)):
        if value is not None and value not in choices:
            raise InvalidArgument(f"{name} is {value!r}; it must be one of {', '.join(choices)}")
    if max_tokens is not None and not isinstance(max_tokens, int | np.integer):
        raise InvalidArgument(f"max_tokens is {max_tokens!r}; it must be an integer")
    if isinstance(labels, str | os.PathLike):
        labels = [label.strip() for label in read_lines(Path(labels))]
    target = Path(path)
    if target.is_dir() or not os.access(target.parent, os.W_OK):
        raise InvalidArgument(f"cannot write {target}: it must name a file in a folder that exists and is writable")
    root = local_path(source, progress)
    if not root.is_dir():
        problem = "is a file" if root.exists() else "does not exist"
        raise InvalidArgument(f"{source} {problem}; give a Hugging Face folder, or hf://owner/name")
    chunks, report = convert_folder(
        Folder(root),
        progress,
        precision=precision or "int8",
        max_tokens=None if max_tokens is None else int(max_tokens),
        pooling=pooling,
        samples=None if samples is None else Path(samples),
        labels=labels,
    )
    _write(target, chunks)
    return report


@machine.standard_floats()
def convert_folder(
    folder: Folder,
    progress: Progress,
    *,
    precision: str = "int8",
    max_tokens: int | None = None,
    pooling: str | None = None,
    samples: Path | None = None,
    labels: Sequence[str] | None = None,
) -> tuple[Chunks, Report]:
    """The bytes of the converted file, and what to say about it."""
    network = TextNetwork(folder, max_tokens, pooling, labels)
    description = network.description.model_copy(update={"precision": precision})
    metadata = {DESCRIPTION_KEY: description.serialize(), TOKENIZER_KEY: network.tokenizer}
    as_pairs = description.kind == "reranker"
    tokens = network.front_end.tokenize(read_samples(samples, as_pairs) if samples else built_in_samples(as_pairs))
    max_tokens = network.front_end.settings.max_tokens
    del network.front_end  # a large vocabulary takes hundreds of megabytes
    narrowed: dict[tuple[str, str], Any] = {}

    def build(in_float16: Collection[str], progress: Progress) -> tuple[Builder, Chunks]:
        graph, x = Builder(precision, in_float16, narrowed), ""
        for index, stage in enumerate(network.stages):
            x = stage(graph, x)
            progress(f"converting to {precision}", index + 1, len(network.stages))
        return graph, serialize(graph, INPUTS, network.finish(graph, x), metadata)

    graph, chunks = build((), progress)
    first = final = None
    in_float16: list[str] = []
    if precision != "float32":
        trial = Trial(network, tokens, narrowed, progress)
        first = final = trial.measure(precision)
        if precision == "int8" and first.excess > 1:
            in_float16, final = choose_float16(trial, first, graph.matrices)
            graph, chunks = build(in_float16, no_progress)
    return chunks, Report(
        description.kind,
        precision,
        max_tokens,
        sum(map(len, chunks)),
        len(graph.matrices),
        final.agreement if final else None,
        tuple(in_float16),
        first.agreement if first and in_float16 else None,
    )


def _write(path: Path, chunks: Chunks) -> None:
    """Under a hidden name first, so that a server that watches the folder never sees half of the file."""
    unfinished = path.with_name(f".{secrets.token_hex(8)}.converting")
    try:
        with unfinished.open("xb") as file:
            file.writelines(chunks)
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
