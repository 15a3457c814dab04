"""Decides which free axes of a model's inputs are one size.

ONNX says that axes of one name are, and knowing it lets shapes cancel and steps fuse. But no runtime checks it, so
real files call a height and a width both "size", or every axis "?", and are fed different numbers. Callers also give
an axis a size of 1, for it to be broadcast. So past axis 0 we hold a name to its word in only two cases: the model
cannot be translated otherwise, or it is a transformer, whose attention fuses only if the mask is as long as the tokens.
"""

import re
from collections.abc import Iterable

from bytemill.graph.ir.nodes import Node
from bytemill.graph.sizes.dims import Dim, Size, broadcast_parts, free_axis

_PLACEHOLDER = re.compile(r"[\W\d_]*|none|null|unk|unknown|dynamic|any", re.IGNORECASE)
# Older exports spell a layer normalization out, with Pow.
_TRANSFORMER_OPERATOR = re.compile(r"LayerNormalization|RMSNormalization|Attention|^Pow$")


class FreeAxes:
    """Hands out a Dim for each free axis. After a `join`, those that were joined get the same one."""

    def __init__(self) -> None:
        self._axes: dict[object, Dim] = {}
        self._names: dict[Dim, str] = {}  # of the axes whose name means something
        self._joined: dict[Dim, Dim] = {}

    def size_of(self, tensor: str, axis: int, name: str) -> Dim:
        key = name if axis == 0 and name else (tensor, axis)
        size = self._axes.setdefault(key, free_axis(len(self._axes)))
        if not _PLACEHOLDER.fullmatch(str(name)):
            self._names[size] = name
        return self._root(size)

    def join_all(self) -> bool:
        """Make all axes of one name one size. Returns whether that changed anything."""
        firsts: dict[str, Dim] = {}
        return sum(self._join(firsts.setdefault(name, size), size) for size, name in self._names.items()) > 0

    def join_lined_up(self, nodes: Iterable[Node], op_types: Iterable[str]) -> bool:
        """The same for the axes that these nodes broadcast against each other, if `op_types` are a transformer's."""
        if len(set(self._names.values())) == len(self._names) or not any(map(_TRANSFORMER_OPERATOR.search, op_types)):
            return False
        sizes = dict.fromkeys(size for node in nodes for size in node.shape if isinstance(size, Dim))
        pairs = (term.arguments for size in sizes for term in size.terms if term.name == "broadcast")
        return sum(self._join(self._axis(left), self._axis(right)) for left, right in pairs) > 0

    def _axis(self, size: Size) -> Dim | None:
        """The one named axis that `size` is, if any."""
        parts = broadcast_parts(size)
        first, *others = {self._root(x) if isinstance(x, Dim) and x in self._names else None for x in parts}
        return None if others else first

    def _join(self, left: Dim | None, right: Dim | None) -> bool:
        if left is None or right is None or self._names[left] != self._names[right]:
            return False
        left, right = self._root(left), self._root(right)
        if left != right:
            self._joined[right] = left
        return left != right

    def _root(self, size: Dim) -> Dim:
        while size in self._joined:
            size = self._joined[size]
        return size
