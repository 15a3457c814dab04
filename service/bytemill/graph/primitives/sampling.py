"""Reading a channels-last float32 image at positions that are data."""

from collections.abc import Sequence
from typing import Literal

from bytemill.errors import InvalidArgument
from bytemill.graph.ir.lowering import Planned, planned
from bytemill.graph.ir.nodes import FLOAT32, INT64, KeepsRows, Node, Op, Type, check_operand
from bytemill.graph.sizes.dims import known, may_equal, product, show


class GridSample(KeepsRows):
    """(x, grid of [batch, *points, axes]) -> [batch, *points, channels]. A point has its last axis's coordinate first.

    `interpolation` and `padding` name a `bm_interpolation` and a `bm_sample_padding`.
    """

    interpolation: str = "linear"
    padding: str = "zeros"
    align_corners: bool = False
    in_pixels: bool = False

    def infer(self, inputs: Sequence[Node]) -> Type:
        x, grid = inputs
        check_operand("the grid", grid, (x.shape[0], *grid.shape[1:-1], x.rank - 2))
        return FLOAT32, (x.shape[0], *grid.shape[1:-1], x.shape[-1])

    def lower(self, node: Node) -> Planned:
        batch, *sizes, channels = known(node.inputs[0].shape)
        image = {"batch": batch, "axes": len(sizes), "sizes": [1] * (3 - len(sizes)) + sizes, "channels": channels}
        return planned("grid_sample", node, self.attributes() | image | {"points": product(node.shape[1:-1])})


class BoxPool(Op):
    """(x, corners of [boxes, 4], each box's image) -> [boxes, *bins, channels]. `mode` names a `bm_roi_mode`."""

    mode: Literal["average", "max", "pool"]
    bins: tuple[int, ...]
    scale: float
    samples: int = 0
    half_pixel: bool = False

    def infer(self, inputs: Sequence[Node]) -> Type:
        x, corners, images = inputs
        if x.rank != 4 or corners.rank != 2 or not may_equal(corners.shape[1], 4):
            raise InvalidArgument(
                f"it needs an image of 4 axes and boxes of [?, 4], not {x.rank} and {show(corners.shape)}"
            )
        check_operand("batch_indices", images, corners.shape[:1], INT64)
        return FLOAT32, (corners.shape[0], *self.bins, x.shape[-1])

    def mixes_rows(self, node: Node, index: int) -> bool:
        return index == 0

    def lower(self, node: Node) -> Planned:
        batch, *sizes, channels = known(node.inputs[0].shape)
        image = {"batch": batch, "sizes": sizes, "channels": channels}
        return planned("roi", node, self.attributes() | image | {"boxes": node.shape[0]})
