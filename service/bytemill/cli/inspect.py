"""`bytemill inspect`."""

import statistics
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from bytemill.binding import machine
from bytemill.binding.plan import aligned_array, check_size
from bytemill.cli.columns import format_columns
from bytemill.cli.progress import shown_progress
from bytemill.conversion.loading import default_cache, load, load_folder
from bytemill.conversion.sources.names import local_path, needs_conversion
from bytemill.errors import InvalidArgument
from bytemill.graph.sizes.dims import show
from bytemill.inputs.made_up.tensors import guessed_shapes, sample_feeds
from bytemill.precisions import Precision, can_narrow
from bytemill.runtime import Cost, Model
from bytemill.runtime.report import StepReport, report_steps
from bytemill.runtime.trial import TooCostly, try_out
from bytemill.tensors import Array, Shape, TensorSpec

_PROFILE_SECONDS, _PROFILE_RUNS = 1.0, 200
_IMAGE_SIZE = 224
_TRIAL_LIMIT = Cost(memory_bytes=2**30, work=10**12)  # the most that a server allows a request by default


def inspect(
    file: Annotated[Path, typer.Argument(help="An ONNX file, a Hugging Face folder, or hf://owner/name.")],
    profile: Annotated[bool, typer.Option("--profile", help="Also run it, and show the time of each step.")] = False,
    shape: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=1,3,224,224", help="An input's shape. Free axes are otherwise 1, or 224 in an image."
        ),
    ] = None,
    precision: Annotated[
        Precision | None, typer.Option(case_sensitive=False, help="Load it in this precision.  [default: its own]")
    ] = None,
) -> None:
    """Show a model's inputs, outputs, fused steps, kernels and packed size, and what stayed in float or unfused.

    The model is also given the trial run that a server would give it. For a float model, the summary says what int16
    would gain, which --profile measures.
    """
    model, shapes = _load(file, precision), dict(map(_parse_shape, shape or ()))
    in_int16 = _load(file, "int16") if not precision and can_narrow(model.precision, "int16") else None
    for index, tower in enumerate(model.towers):
        others = {spec.name for spec in model.inputs} - {spec.name for spec in tower.inputs}
        own = {name: sizes for name, sizes in shapes.items() if name not in others}
        typer.echo("\n" * index, nl=False)
        _show(
            tower, _sample_feeds(tower, own) if profile or shape else None, profile, in_int16 and in_int16.towers[index]
        )


def _show(model: Model, feeds: dict[str, Array] | None, profile: bool, in_int16: Model | None) -> None:
    trial = _trial(model)
    steps = report_steps(model, feeds)
    tensors = [("input", spec) for spec in model.inputs] + [("output", spec) for spec in model.outputs]
    typer.echo(format_columns([(role, spec.name, _type_text(spec), _shape_text(spec.shape)) for role, spec in tensors]))
    typer.echo()
    seconds = _median_seconds(model, feeds) if profile and feeds is not None else None
    typer.echo(_step_table(steps, seconds))
    typer.echo()
    summary = _summary(model, steps, seconds)
    if in_int16:
        summary.append(("in int16", _gain(steps, seconds, in_int16, feeds)))
    typer.echo(format_columns([*summary, ("trial run", trial)]))


def _load(source: Path, precision: str | None) -> Model:
    if not needs_conversion(source):
        return load(source, precision=precision)
    with shown_progress() as progress:
        return load_folder(local_path(source, progress), default_cache(), precision=precision, progress=progress)


def _gain(
    steps: Sequence[StepReport], seconds: Sequence[float] | None, narrowed: Model, feeds: dict[str, Array] | None
) -> str:
    """What `narrowed`, the same model in int16, has over these steps."""
    others = report_steps(narrowed, feeds)
    count = sum(step.in_float for step in steps) - sum(step.in_float for step in others)
    if count <= 0:
        return "no gain: no step is large enough"
    speed = "run up to twice as fast on x86"
    if seconds is not None and feeds is not None:
        taken = sum(_median_seconds(narrowed, feeds))
        speed = f"bring the time to {taken * 1e3:.3f} ms ({sum(seconds) / taken:.2f} times as fast)"
    size = _size(narrowed.packed_bytes)
    return f"{count} of the steps would {speed}, and the packed size would be {size}; try --precision int16"


def _trial(model: Model) -> str:
    try:
        return try_out(model, _TRIAL_LIMIT) or "passed"
    except TooCostly as error:
        return f"skipped: {error}, which is past a server's default limits"


def _type_text(spec: TensorSpec) -> str:
    return "bytes" if spec.dtype == object else spec.dtype.name


def _shape_text(shape: Shape) -> str:
    return show(shape).replace("-1", "?")


def _parse_shape(text: str) -> tuple[str, Shape]:
    name, _, sizes = text.rpartition("=")
    parts = sizes.strip("[]() ").replace("x", ",").split(",")
    if not all(part.strip().isdecimal() for part in parts):
        raise InvalidArgument(f"--shape is {text!r}; it must be like image=1,3,224,224")
    return name, tuple(map(int, parts))


def _sample_feeds(model: Model, shapes: dict[str, Shape]) -> dict[str, Array]:
    """Views with no memory behind them, so that a shape is checked before it is allocated."""
    specs = {spec.name: spec for spec in model.inputs}
    if "" in shapes and len(specs) == 1:
        shapes[model.inputs[0].name] = shapes.pop("")
    if unknown := [name for name in shapes if name not in specs]:
        raise InvalidArgument(f"--shape names {unknown[0]!r}; the inputs are {list(specs)}")
    shapes = {name: shapes.get(name, _default_shape(spec)) for name, spec in specs.items()}
    for name, shape in shapes.items():
        check_size(name, shape)
    return sample_feeds(model.inputs, shapes)


def _default_shape(spec: TensorSpec) -> Shape:
    return guessed_shapes([spec], batch=1, size=_IMAGE_SIZE if len(spec.shape) == 4 else 1)[spec.name]


def _median_seconds(model: Model, feeds: dict[str, Array]) -> list[float]:
    feeds = {name: _filled(tensor) for name, tensor in feeds.items()}
    model.truncating().run(feeds)
    end, runs = time.monotonic() + _PROFILE_SECONDS, [model.profile(feeds)]
    while len(runs) < _PROFILE_RUNS and time.monotonic() < end:
        runs.append(model.profile(feeds))
    return [statistics.median(step) for step in zip(*runs, strict=True)]


def _filled(like: Array) -> Array:
    """Integers are zero, which is a valid index."""
    if like.dtype == object:
        return like
    tensor = aligned_array(like.shape, like.dtype, like.nbytes)
    tensor[...] = np.random.default_rng(0).standard_normal(like.shape[-1:]) if like.dtype.kind == "f" else 0
    return tensor


def _step_table(steps: Sequence[StepReport], seconds: Sequence[float] | None) -> str:
    rows = [["step", "does", "result", "kernel", "packed", "node"]]
    for number, step in enumerate(steps, 1):
        packed = _size(step.packed_bytes) if step.packed_bytes else ""
        rows.append([str(number), step.action, step.result, step.kernel, packed, step.name])
    if seconds is None:
        return format_columns(rows, right=(0, 4))
    rows[0][5:5] = ["ms", "Gop/s"]
    for row, step, taken in zip(rows[1:], steps, seconds, strict=True):
        row[5:5] = [f"{taken * 1e3:.3f}", f"{step.operations / taken / 1e9:.0f}" if step.operations and taken else ""]
    return format_columns(rows, right=(0, 4, 5, 6))


def _summary(model: Model, steps: Sequence[StepReport], seconds: Sequence[float] | None) -> list[tuple[str, str]]:
    in_float = Counter(step.action.split()[0] for step in steps if step.in_float)
    numbers = [str(number) for number, step in enumerate(steps, 1) if step.in_float]
    listed = ", ".join(f"{count} {kind}" for kind, count in in_float.items())
    where = "every step" if len(numbers) == len(steps) else f"step {', '.join(numbers)}"
    rows = [
        ("precision", model.precision),
        ("packed size", _size(model.packed_bytes)),
        ("in float", f"{listed} ({where})" if in_float else "nothing"),
        ("requests merge", f"by {model.batching}" if model.batching else "never"),
    ]
    if (description := model.description) and description.text:
        details = description.kind, model.precision, description.source
        rows.insert(0, ("model", ", ".join(filter(None, details))))
        rows.insert(1, ("token limit", str(description.text.max_tokens)))
    if settings := model.image_settings:
        size = settings.fixed_size
        rows.insert(0, ("model", ", ".join(filter(None, ("image model", model.precision, settings.source)))))
        rows.insert(1, ("prepared size", f"{size[1]} x {size[0]}" if size else "depends on the image"))
    rows += [("note", remark) for remark in model.remarks]
    if model.labels:
        rows.append(("labels", str(len(model.labels.names))))
    if seconds is not None:
        rows.append(("time", f"{sum(seconds) * 1e3:.3f} ms on {machine.isa()}, threads: {machine.threads()}"))
    return rows


def _size(nbytes: int) -> str:
    return f"{nbytes / 2**20:.1f} MiB" if nbytes >= 2**20 else f"{nbytes / 2**10:.1f} KiB"
