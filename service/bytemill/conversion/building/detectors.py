"""Telling how an ONNX detector's outputs hold its boxes, from what its exporter wrote and from a trial run."""

import ast
from collections.abc import Mapping, Sequence
from typing import Any, get_args

import onnx

from bytemill.conversion.sources.config import Config
from bytemill.errors import InvalidArgument, UnsupportedModel
from bytemill.inputs.image_settings import IMAGE_INPUT, BoxLayout
from bytemill.inputs.made_up.pictures import picture
from bytemill.runtime.model import Model
from bytemill.tasks.object_detection import box_outputs, class_count
from bytemill.tensors import Shape, TensorSpec

BOXES_OPTION = f"--boxes {'|'.join(get_args(BoxLayout))}"

_MOST_LITERAL_CHARACTERS = 2**20
_YOLO_SIZE = 640


class YoloMetadata:
    """What Ultralytics' exporters write. Each value is a Python literal, or plain text."""

    def __init__(self, proto: onnx.ModelProto) -> None:
        self._entries = {entry.key: entry.value for entry in proto.metadata_props}
        names = self._literal("names")
        if isinstance(names, dict):
            names = [names.get(index) for index in range(len(names))]
        self.names: list[str] = names if isinstance(names, list) and all(isinstance(x, str) for x in names) else []
        # YOLOv5's exporter names no task, and gives a classifier or a segmenter the same entries as a detector.
        gives_one_table = [len(y.type.tensor_type.shape.dim) for y in proto.graph.output] == [3]
        task = self._entries.get("task", "detect" if gives_one_table else None)
        self.is_detector = task == "detect" and "stride" in self._entries and bool(self.names)

    def preparation(self, inputs: Sequence[TensorSpec]) -> Config:
        """Letterboxing, to the network's own size, or else to the one that it was exported at."""
        is_fixed = all(min(spec.shape[1:], default=0) > 0 for spec in inputs)
        size = {} if is_fixed else {"size": self._literal("imgsz") or _YOLO_SIZE}
        return Config("the model's metadata", {"letterbox": True, **size})

    def layout(self, shape: Shape) -> BoxLayout | None:
        """A shape alone never tells: six columns may be a box with its score and class, or with two classes' scores."""
        entries, exported_with = self._entries, self._literal("args")
        if "RTDETR" in (entries.get("head", "") + entries.get("description", "")).upper().replace("-", ""):
            return None  # it has YOLO's metadata, and other boxes and another preparation
        is_final = entries.get("end2end") == "True" or "YOLOv10" in entries.get("description", "")
        is_final |= isinstance(exported_with, dict) and exported_with.get("nms") is True
        if is_final and class_count("yolov10", [shape]) == 0:
            return "yolov10"
        layout: BoxLayout = "yolov8" if "task" in entries else "yolov5"
        return layout if class_count(layout, [shape]) == len(self.names) else None

    def _literal(self, key: str) -> Any:
        try:
            return ast.literal_eval(self._entries[key][:_MOST_LITERAL_CHARACTERS])
        except (KeyError, ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            return None


def output_shapes(model: Model) -> dict[str, Shape]:
    """For one image. Where the sizes that matter are free, only a run tells."""
    if model.inputs[1:]:
        raise UnsupportedModel(f"a detector must take only an image; this takes {model.inputs[1].name!r:.100} too")
    if all(min(spec.shape[1:], default=0) >= 0 for spec in model.outputs):
        return {spec.name: (1, *spec.shape[1:]) for spec in model.outputs}
    return {name: output.shape for name, output in model.run({IMAGE_INPUT: [picture(0)]}).items()}


def check_layout(layout: BoxLayout, shapes: Mapping[str, Shape], label_count: int) -> None:
    """The outputs must have this layout, and a score for each of any labels."""
    fitting = [shapes[name] for name in box_outputs(layout, list(shapes))]
    count, shown = class_count(layout, fitting), " and ".join(str(list(shape)) for shape in fitting)
    # Every YOLO has far more boxes than classes, so an output with its axes the other way round is another layout.
    if count is None or (layout in ("yolov5", "yolov8") and not label_count and count + 5 >= max(fitting[0])):
        raise InvalidArgument(f"an output of {shown} is not in the layout {layout}")
    if count and label_count and count != label_count:
        raise InvalidArgument(f"there are {label_count} labels, but {shown} has {count} classes in the layout {layout}")
