"""`bytemill.convert`: from a Hugging Face model or an ONNX file to one self-contained ONNX file."""

import os
import secrets
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, get_args

import numpy as np

from bytemill.conversion.building.onnx_file import Chunks
from bytemill.conversion.options import Boxes, Options, Pooling
from bytemill.conversion.pipeline import convert_path
from bytemill.conversion.progress import Progress, no_progress
from bytemill.conversion.report import Report
from bytemill.conversion.sources.class_names import labels_of, read_labels
from bytemill.conversion.sources.config import Config
from bytemill.conversion.sources.names import Source, local_path, missing_source
from bytemill.conversion.sources.preprocessing import read_processor
from bytemill.errors import InvalidArgument
from bytemill.inputs.description import Scoring
from bytemill.precisions import PRECISIONS


def convert(
    source: Source,
    path: str | os.PathLike[str],
    *,
    precision: str | None = None,
    max_tokens: int | None = None,
    pooling: str | None = None,
    samples: str | os.PathLike[str] | None = None,
    preprocess: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    full_decoding: bool | None = None,
    labels: str | os.PathLike[str] | Sequence[str] | None = None,
    boxes: Boxes | None = None,
    prompts: Mapping[str, str] | None = None,
    default_prompt: str | None = None,
    progress: Progress = no_progress,
) -> Report:
    """Convert a Hugging Face folder, `hf://owner/name[@revision]` or an ONNX file to one self-contained ONNX file.

    `precision` is int8, int16, float16 or float32. An ONNX file keeps its own by default. A Hugging Face model becomes
    int16 if it gives labels, or needs calibration and has no `samples`, and otherwise int8.
    `samples` is a folder of .txt files, photos, .npy or
    .npz files, on which int8 is calibrated if need be, and the result is compared with the source.

    `preprocess` is a preprocessor_config.json, or its contents, and makes the model take image files. With
    `full_decoding=False` it decodes a large JPEG at a reduced size, which is quicker and can change a close decision.
    `boxes` names the layout of a detector's outputs, such as yolov8, where its file does not tell.
    `max_tokens`, `pooling`, `preprocess` and `labels` overrule the source, and `prompts` are added to its own.
    The file appears whole or not at all.
    """
    for name, value, choices in (
        ("precision", precision, PRECISIONS),
        ("pooling", pooling, get_args(Pooling)),
        ("boxes", boxes, get_args(Boxes)),
    ):
        if value is not None and value not in choices:
            raise InvalidArgument(f"{name} is {value!r}; it must be one of {', '.join(choices)}")
    if max_tokens is not None and not isinstance(max_tokens, int | np.integer):
        raise InvalidArgument(f"max_tokens is {max_tokens!r}; it must be an integer")
    if not isinstance(prompts or {}, Mapping) or not all(isinstance(x, str) for x in chain(*(prompts or {}).items())):
        raise InvalidArgument(f"prompts is {prompts!r:.100}; it must be a dict of texts by name")
    scoring = Scoring()
    if isinstance(labels, str | os.PathLike):
        labels, scoring = read_labels(Path(labels))
    if labels is not None and not (any(labels) and all(isinstance(label, str) for label in labels)):
        raise InvalidArgument("there are no labels; give a name for each class")
    processor = None
    if preprocess is not None:
        processor = (
            Config("preprocess", dict(preprocess))
            if isinstance(preprocess, Mapping)
            else read_processor(Path(preprocess))
        )
    options = Options(
        precision=precision,
        max_tokens=None if max_tokens is None else int(max_tokens),
        pooling=pooling,
        prompt=prompts or None,
        default_prompt=default_prompt,
        samples=None if samples is None else Path(samples),
        preprocess=processor,
        full_decoding=full_decoding,
        labels=None if labels is None else labels_of(labels, scoring),
        boxes=boxes,
    )
    target = Path(path)
    if target.is_dir() or not os.access(target.parent, os.W_OK):
        raise InvalidArgument(f"cannot write {target}: it must name a file in a folder that exists and is writable")
    root = local_path(source, progress)
    if not root.exists():
        raise missing_source(source, "an ONNX file, a Hugging Face folder, or hf://owner/name")
    chunks, report = convert_path(root, options, progress)
    _write(target, chunks)
    return report


def _write(path: Path, chunks: Chunks) -> None:
    """Under a hidden name first, so that a server that watches the folder never sees half of the file."""
    unfinished = path.with_name(f".{secrets.token_hex(8)}.converting")
    try:
        with unfinished.open("xb") as file:
            file.writelines(chunks)
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
