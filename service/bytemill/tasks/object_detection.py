"""The things in each image: a label, a score and a box for each, in the pixels of the upright photo."""

import sys
from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import BaseModel, Field

from bytemill.errors import UnsupportedModel
from bytemill.inputs.image_settings import IMAGE_INPUT, BoxLayout, ImageSettings
from bytemill.inputs.options import DEFAULT_OPTIONS
from bytemill.tasks.inputs import files_in, is_image, nested_as
from bytemill.tasks.scores import best_first, sigmoid, softmax
from bytemill.tasks.task import ENTRY_BYTES, LabelledTask, Positive, Request
from bytemill.tensors import Array, Shape, Tensors

DETR_OUTPUTS = ("logits", "pred_boxes")

# The defaults of each family's own code.
_DETR_THRESHOLD, _YOLO_THRESHOLD = 0.5, 0.25
_IOU_THRESHOLDS = {"yolov5": 0.45, "yolov8": 0.7}
_DEFORMABLE_DETR_BOXES, _YOLO_BOXES, _YOLO_CANDIDATES = 100, 300, 30_000
_SIDES = ("xmin", "ymin", "xmax", "ymax")

_Share = Annotated[float, Field(ge=0, le=1)]
Detections = list[list[dict[str, object]]]


class Options(BaseModel):
    threshold: _Share | None = Field(None, description="Give only the boxes that score above this.")
    iou_threshold: _Share | None = Field(
        None, description="Drop a box that overlaps a better one of its class by more than this."
    )
    top_k: Positive | None = Field(None, description="Give only this many of the best.")


class Candidates(NamedTuple):
    """A row for each box. `corners` is `[boxes, 4]`, in the order of `_SIDES`."""

    scores: Array
    classes: Array
    corners: Array

    def at(self, rows: Array) -> "Candidates":
        return Candidates(*(column[rows] for column in self))


class ObjectDetection(LabelledTask[Options, Detections]):
    """The answer is one list of boxes for one image, the best first, and a list of those for a list of images."""

    name, noun, kinds, options_type = "object-detection", "a detector", ("detector",), Options
    suits, answer = staticmethod(is_image), staticmethod(nested_as)

    def __init__(self, settings: ImageSettings, outputs: Sequence[str], labels: Sequence[str]) -> None:
        assert settings.boxes
        self._settings, self._layout, self._labels = settings, settings.boxes, labels
        self._outputs = box_outputs(self._layout, outputs)
        self._output = self._outputs[0]

    def prepare(self, inputs: object, options: Options) -> Request[Detections]:
        files = files_in(inputs)

        def finish(outputs: Tensors) -> Detections:
            tensors = [outputs[name] for name in self._outputs]
            if class_count(self._layout, [x.shape for x in tensors]) is None or len(tensors[0]) != len(files):
                raise UnsupportedModel(f"the model's outputs are not in the layout {self._layout}")
            with np.errstate(all="ignore"):
                return [
                    self._in_photo(self._chosen([x[index].astype(np.float32) for x in tensors], options), file)
                    for index, file in enumerate(files)
                ]

        return Request({IMAGE_INPUT: files}, DEFAULT_OPTIONS, finish, len(files) * _YOLO_BOXES * 2 * ENTRY_BYTES)

    def _chosen(self, tensors: Sequence[Array], options: Options) -> Candidates:
        is_yolo = _is_yolo(self._layout)
        found = _yolo_candidates(self._layout, *tensors) if is_yolo else _detr_candidates(self._layout, *tensors)
        usual = _YOLO_THRESHOLD if is_yolo else _DETR_THRESHOLD
        threshold = usual if options.threshold is None else options.threshold
        found = found.at((found.scores > threshold) & np.isfinite([*found.corners.T, found.classes]).all(axis=0))
        found = found.at(best_first(found.scores, _YOLO_CANDIDATES))
        most = min(options.top_k or sys.maxsize, _YOLO_BOXES if is_yolo else len(found.scores))
        overlap = _IOU_THRESHOLDS.get(self._layout, 1) if options.iou_threshold is None else options.iou_threshold
        return found.at(_unsuppressed(found, overlap, most))

    def _in_photo(self, found: Candidates, file: object) -> list[dict[str, object]]:
        """Undo the padding, the crop and the resizing. Only YOLO's own code keeps a box within the photo."""
        from bytemill.inputs.image_decoding import read_header  # imports Pillow

        settings, header = self._settings, read_header(file, "the image", sys.maxsize)
        resized = settings.resized(header.height, header.width)
        cropped = settings.crop or resized
        start = tuple(map(settings.crop_start, resized, cropped))
        # DETR's boxes are shares of what its mask leaves. RT-DETR takes a mask too, and pays no heed to it.
        frame = cropped if settings.mask_input and self._layout != "rt-detr" else settings.pad_to or cropped
        photo, resized_to, cut, unit = (
            np.array([across, down] * 2, np.float64)
            for down, across in ((header.height, header.width), resized, start, frame)
        )
        if _is_yolo(self._layout):
            corners = np.clip((found.corners + cut) * photo / resized_to, 0, photo)
        else:
            corners = (found.corners * unit + cut) * photo / resized_to
        rows = zip(found.scores.tolist(), found.classes.tolist(), corners.tolist(), strict=True)
        return [
            {
                "label": self._label(int(number)),
                "score": score,
                "box": dict(zip(_SIDES, map(int, box), strict=True)),
            }
            for score, number, box in rows
        ]


def box_outputs(layout: BoxLayout, names: Sequence[str]) -> Sequence[str]:
    """Of a network's outputs, those that hold the boxes and their scores."""
    if _is_yolo(layout):
        return names[:1]
    if not set(DETR_OUTPUTS) <= set(names):
        raise UnsupportedModel(f"the layout {layout} needs the outputs {DETR_OUTPUTS}; there are {names!r:.200}")
    return DETR_OUTPUTS


def class_count(layout: BoxLayout, shapes: Sequence[Shape]) -> int | None:
    """How many classes the `box_outputs` score: 0 where they hold only a number, and None if they do not fit."""
    match layout, *shapes:
        case "yolov5", (_, _, columns) if columns > 5:
            return columns - 5
        case "yolov8", (_, rows, _) if rows > 4:
            return rows - 4
        case "yolov10", (_, _, 6):
            return 0
        case _, (*queries, columns), (*same, 4) if len(queries) == 2 and queries == same:
            return max(columns - (layout == "detr"), 0) or None
    return None


def _is_yolo(layout: BoxLayout) -> bool:
    return layout.startswith("yolo")


def _detr_candidates(layout: BoxLayout, logits: Array, boxes: Array) -> Candidates:
    """DETR gives each box one class, of which the last is "no object". Its successors score each class by itself."""
    if layout == "detr":
        scores = softmax(logits)[:, :-1]
        return Candidates(scores.max(axis=1), scores.argmax(axis=1), _corners(boxes))
    best = best_first(logits.ravel(), len(logits) if layout == "rt-detr" else _DEFORMABLE_DETR_BOXES)
    queries, classes = np.divmod(best, logits.shape[1])
    return Candidates(sigmoid(logits.ravel()[best]), classes, _corners(boxes[queries]))


def _yolo_candidates(layout: BoxLayout, output: Array) -> Candidates:
    if layout == "yolov10":
        return Candidates(output[:, 4], output[:, 5], output[:, :4])
    rows = output.T if layout == "yolov8" else output
    scores = rows[:, 4:] if layout == "yolov8" else rows[:, 5:] * rows[:, 4:5]  # times the chance of any object
    return Candidates(scores.max(axis=1), scores.argmax(axis=1), _corners(rows[:, :4]))


def _corners(boxes: Array) -> Array:
    """From a centre, a width and a height."""
    return np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])


def _unsuppressed(found: Candidates, overlap: float, most: int) -> Array:
    """The rows that no better box of their class overlaps by more than this share of the two boxes' union."""
    waiting, kept = np.arange(len(found.scores)), list[int]()
    if overlap >= 1:
        return waiting[:most]
    left, top, right, bottom = np.ascontiguousarray(found.corners.T)
    areas = (right - left) * (bottom - top)
    while len(waiting) and len(kept) < most:
        best, waiting = waiting[0], waiting[1:]
        kept.append(best)
        is_rival = found.classes[waiting] == found.classes[best]
        rivals = waiting[is_rival]
        across = np.maximum(np.minimum(right[rivals], right[best]) - np.maximum(left[rivals], left[best]), 0)
        down = np.maximum(np.minimum(bottom[rivals], bottom[best]) - np.maximum(top[rivals], top[best]), 0)
        is_rival[is_rival] = across * down / (areas[rivals] + areas[best] - across * down) > overlap
        waiting = waiting[~is_rival]
    return np.array(kept, np.intp)
