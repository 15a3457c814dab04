"""Exports a PyTorch model, and takes the graph only if Bytemill's answers from it are PyTorch's."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import onnx
import torch

from bytemill.conversion.building.onnx_draft import OnnxDraft, parse_with_weights
from bytemill.conversion.check.comparison import Difference
from bytemill.conversion.check.sample_runs import in_order
from bytemill.conversion.progress import Progress, no_progress
from bytemill.conversion.pytorch.loading import reason
from bytemill.errors import UnsupportedModel
from bytemill.graph.onnx.files import ModelFiles
from bytemill.tensors import Array

_OPSET = 20
_MOST_ERROR = 1e-3  # rounding alone gives about a hundredth of this

Feeds = Mapping[str, Array]


class Selected(torch.nn.Module):  # type: ignore[misc,unused-ignore]
    """One of transformers' models, with its inputs in a fixed order, and only some of its outputs."""

    def __init__(self, model: Any, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        super().__init__()
        self.model, self.inputs, self.outputs = model, inputs, outputs
        self.eval()

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        with _KeepingSizesFree() if torch.jit.is_tracing() else nullcontext():
            results = self.model(**dict(zip(self.inputs, tensors, strict=True)), return_dict=True)
        return tuple(results[name] for name in self.outputs)


class _KeepingSizesFree(torch.overrides.TorchFunctionMode):  # type: ignore[misc,unused-ignore]
    """In a trace, a tensor that is made from a list of sizes is a constant, and one that is stacked is not."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        def stacked(values: Any) -> Any:
            if not isinstance(values, list | tuple) or not values:
                return values if torch.is_tensor(values) else None
            parts = list(map(stacked, values))
            return None if any(part is None for part in parts) else torch.stack(parts)

        is_list = function in (torch.tensor, torch.as_tensor) and arguments and isinstance(arguments[0], list | tuple)
        if is_list and (sizes := stacked(arguments[0])) is not None:
            return sizes.to((options or {}).get("dtype") or sizes.dtype)
        return function(*arguments, **options or {})


def export_checked(
    model: Any,
    outputs: Sequence[str],
    samples: Sequence[Feeds],
    free_axes: Mapping[str, Mapping[int, str]],
    progress: Progress,
) -> tuple[onnx.ModelProto, str]:
    """The graph, and a note on how it was checked. The samples differ along all of the `free_axes`.

    Tracing takes seconds, but silently freezes any size that the model's Python code looks at. So it is tried first,
    and `torch.export`, which takes minutes, only if that fails.
    """
    module = Selected(model, list(samples[0]), outputs)
    progress("exporting with PyTorch", 0, 1)
    wanted = [{name: y.numpy() for name, y in zip(outputs, module(*_tensors(x)), strict=True)} for x in samples]
    failures = []
    for by_tracing in (True, False):
        try:
            proto = _export(module, samples[0], free_axes, by_tracing)
            worst = max(_errors(proto, samples, wanted))
        except MemoryError:
            raise
        except Exception as error:  # the exporters raise any type
            failures.append(reason(error))
            continue
        progress("exporting with PyTorch", 1, 1)
        shapes = " and ".join(map(_shape, samples))
        return proto, f"exported by PyTorch, from which float32 differs by {worst:.1e} on inputs of {shapes}"
    raise UnsupportedModel(f"the model cannot be exported. By tracing: {failures[0]}. By torch.export: {failures[1]}")


def _errors(proto: onnx.ModelProto, samples: Sequence[Feeds], wanted: Sequence[Feeds]) -> Iterator[float]:
    """The relative error of each output for each sample. Raises for one that is too large."""
    network = OnnxDraft(proto, None, no_progress).model
    # Where a detector keeps its best few hundred boxes, rounding alone may swap the last of them for the next.
    ranks_boxes = "pred_boxes" in wanted[0] and any(node.op_type == "TopK" for node in proto.graph.node)
    for feeds, answers in zip(samples, wanted, strict=True):
        found = network.run({spec.name: feeds[spec.name] for spec in network.inputs})
        if ranks_boxes:
            found, answers = in_order(found), in_order(answers)
        for name, answer in answers.items():
            (difference := Difference(name)).add(answer, found[name])
            if not difference.relative <= _MOST_ERROR * (10 if ranks_boxes else 1):
                raise UnsupportedModel(f"{name} is off by {difference.relative:.2%} for an input of {_shape(feeds)}")
            yield difference.relative


def _shape(feeds: Feeds) -> str:
    return str(list(next(iter(feeds.values())).shape))


def _tensors(feeds: Feeds) -> tuple[Any, ...]:
    return tuple(map(torch.tensor, feeds.values()))


def _export(
    module: Selected, feeds: Feeds, free_axes: Mapping[str, Mapping[int, str]], by_tracing: bool
) -> onnx.ModelProto:
    sizes: dict[str, Any] = {"dynamic_axes": free_axes}
    if not by_tracing:
        axes = tuple(dict.fromkeys(free_axes[name], torch.export.Dim.DYNAMIC) for name in feeds)
        sizes = {"dynamic_shapes": (axes,)}
    with tempfile.TemporaryDirectory() as folder:
        names = {"input_names": list(module.inputs), "output_names": list(module.outputs)}
        path = Path(folder, "model.onnx")
        torch.onnx.export(
            module,
            _tensors(feeds),
            str(path),
            dynamo=not by_tracing,
            opset_version=_OPSET,
            verbose=False,
            **names | sizes,
        )
        files = ModelFiles(path, external_data=True)
        proto = parse_with_weights(files.read(), files.read, "the export")
    for node in proto.graph.node:
        node.ClearField("metadata_props")  # stack traces, with the paths of whoever converts
    return proto
