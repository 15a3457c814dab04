"""Primitives that select elements, where the values decide how many. bytemill.h has the layouts of their results.

`CountTrue` gives its count before the list is made. The others write their count ahead of a list that has room for
the most that there can be.
"""

from collections.abc import Sequence

from bytemill.binding.plan import NATIVE_DTYPES
from bytemill.errors import InvalidArgument
from bytemill.graph.ir.lowering import Planned, planned
from bytemill.graph.ir.nodes import INT64, MixesRows, Node, Type
from bytemill.graph.sizes.dims import Size, formula, may_match, product, show


class CountTrue(MixesRows):
    foldable = True

    def infer(self, inputs: Sequence[Node]) -> Type:
        return INT64, (1,)

    def lower(self, node: Node) -> Planned:
        return planned("count_true", node, [product(node.inputs[0].shape)])


class ListTrue(MixesRows):
    """The coordinates of a mask's true elements, of which there are `count`."""

    count: Size

    foldable = True

    def infer(self, inputs: Sequence[Node]) -> Type:
        return INT64, (inputs[0].rank, self.count)

    def lower(self, node: Node) -> Planned:
        (mask,) = node.inputs
        return planned(
            "list_true",
            node,
            {"rank": mask.rank, "shape": mask.shape, "elements": product(mask.shape), "count": self.count},
        )


class Suppress(MixesRows):
    """(boxes, scores, threshold of overlap[, threshold of score]) -> the boxes that non-maximum suppression keeps."""

    most_per_class: Size
    by_centre: bool

    def infer(self, inputs: Sequence[Node]) -> Type:
        boxes, scores = (x.shape for x in inputs[:2])
        if len(scores) != 3 or not may_match(boxes, (scores[0], scores[2], 4)):
            raise InvalidArgument(
                f"boxes is {show(boxes)} and scores {show(scores)}; "
                "they must be [images, boxes, 4] and [images, classes, boxes]"
            )
        return INT64, (1 + scores[0] * scores[1] * self._most_of(scores[2]), 3)

    def _most_of(self, boxes: Size) -> Size:
        return formula("min", formula("max", self.most_per_class, 0), boxes)

    def lower(self, node: Node) -> Planned:
        images, classes, boxes = node.inputs[1].shape
        sizes = {"images": images, "classes": classes, "boxes": boxes, "most_per_class": self._most_of(boxes)}
        flags = {"by_centre": self.by_centre, "has_score_threshold": len(node.inputs) > 3}
        return planned("suppression", node, sizes | flags)


class GroupRows(MixesRows):
    """Groups the equal rows of an int64 or float64 matrix, in sorted order or in that of their first rows."""

    is_sorted: bool

    def infer(self, inputs: Sequence[Node]) -> Type:
        return INT64, (1 + 3 * inputs[0].shape[0],)

    def lower(self, node: Node) -> Planned:
        (rows, width), dtype = node.inputs[0].shape, NATIVE_DTYPES[node.inputs[0].dtype]
        return planned("unique", node, {"dtype": dtype, "rows": rows, "width": width, "sorted": self.is_sorted})
