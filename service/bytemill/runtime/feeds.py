"""Checks a request's tensors against a model's inputs."""

from collections.abc import Collection, Container, Mapping

import numpy as np

from bytemill.errors import InvalidArgument, WrongDtype
from bytemill.graph.ir.nodes import INT32, Input
from bytemill.graph.sizes.dims import Dim, may_equal, show
from bytemill.tensors import Array


def check_names(feeds: object, names: Collection[str]) -> None:
    if not isinstance(feeds, Mapping):
        raise InvalidArgument(f"the inputs are a {type(feeds).__name__}; they must be a dict with keys {list(names)}")
    for name in (*feeds, *names):
        if name not in names or name not in feeds:
            problem = f"input {name!r} is missing" if name in names else f"there is no input {name!r:.200}"
            raise InvalidArgument(f"{problem}; the model takes {list(names)}")


def free_axes_of(inputs: Mapping[str, Input], feeds: Mapping[str, Array], offsets: Container[str]) -> dict[str, int]:
    """The size that `feeds` give to each free axis. The inputs named in `offsets` may be int32 too."""
    check_names(feeds, inputs)
    axes: dict[str, int] = {}
    givers: dict[str, tuple[str, int]] = {}
    for name, node in inputs.items():
        _check(name, node, feeds[name], name in offsets)
        for position, (size, wanted) in enumerate(zip(feeds[name].shape, node.shape, strict=True)):
            if isinstance(wanted, Dim):
                axis = wanted.terms[0].name
                if axes.setdefault(axis, size) != size:
                    raise InvalidArgument(_mismatch(name, position, size, *givers[axis], axes[axis]))
                givers.setdefault(axis, (name, position))
    return axes


def _mismatch(name: str, axis: int, size: int, other: str, other_axis: int, other_size: int) -> str:
    if axis == other_axis == 0:
        return f"input {name!r} has a batch size of {size}; it must match the {other_size} of {other!r}"
    return (
        f"input {name!r} has {size} on axis {axis}; it must match the {other_size} on axis {other_axis} of {other!r}, "
        "since the model gives both axes one name"
    )


def _check(name: str, node: Input, tensor: Array, is_offsets: bool) -> None:
    if not isinstance(tensor, np.ndarray | np.generic):
        raise InvalidArgument(f"input {name!r} is a {type(tensor).__name__}; it must be a NumPy array of {node.dtype}")
    if tensor.dtype != node.dtype and not (is_offsets and tensor.dtype == INT32):
        raise WrongDtype(name, tensor.dtype, node.dtype)
    fits = list(map(may_equal, tensor.shape, node.shape)) if tensor.ndim == len(node.shape) else [False, False]
    if not all(fits):
        problem = f"input {name!r} has shape {show(tensor.shape)}; it must be {show(node.shape)}"
        if all(fits[1:]):
            problem += (
                f". The model's batch size is frozen at {node.shape[0]}: "
                "to free it, pass dynamic_shapes to torch.onnx.export"
            )
        raise InvalidArgument(problem)
