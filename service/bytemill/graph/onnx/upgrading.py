"""Expands a model's local functions and converts its oldest opsets, with onnx's own tools.

Those tools are C++ that trusts its input, so they run in a child process, `upgrade_process.py`, with limits on its time
and memory. A crash there is one more reason to refuse the file. The child is sent neither weights nor file names.
"""

import os
import signal
import subprocess
import sys
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from onnx import FunctionProto, ModelProto, NodeProto, TensorProto

from bytemill.errors import UnsupportedModel
from bytemill.graph.onnx.inlining import tensors_in
from bytemill.graph.onnx.subgraphs import domain_of, nodes_in

# The operators read this opset and later ones themselves. onnx's step from 6 to 7 fails on free axes.
OLDEST_DIRECT_OPSET = 6
MAX_EXPANDED_BYTES = 2**26  # of the nodes, without their weights
MAX_SECONDS = 60

_SCRIPT = Path(__file__).with_name("upgrade_process.py")
_MOST_ELEMENTS_SENT = 64  # the tools infer shapes from small tensors

_FunctionKey = tuple[str, str, str]


def needs_upgrade(model: ModelProto) -> bool:
    return bool(model.functions) or any(
        not domain_of(entry.domain) and entry.version < OLDEST_DIRECT_OPSET for entry in model.opset_import
    )


def upgraded(model: ModelProto, most_nodes: int) -> tuple[ModelProto, list[TensorProto]]:
    """The model without functions or an old opset, and the tensors that were held back from it. `model` is spoiled.

    Each such tensor has left a stand-in, for `held_tensor`. So a weight is in memory once, however often it is used.
    """
    held = [_hold_back(tensor, number) for number, tensor in enumerate(filter(_is_held_back, tensors_in(model)))]
    model.ClearField("metadata_props")
    model.ClearField("training_info")
    _order_and_bound_functions(model, most_nodes)
    return ModelProto.FromString(_run_tools(model.SerializeToString())), held


def held_tensor(tensor: TensorProto, held: list[TensorProto]) -> TensorProto:
    """The tensor that a stand-in stands for, or any other tensor itself."""
    return held[int(tensor.external_data[0].value)] if held and tensor.data_location == TensorProto.EXTERNAL else tensor


def _is_held_back(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL or tensor.ByteSize() > 16 * _MOST_ELEMENTS_SENT


def _hold_back(tensor: TensorProto, number: int) -> TensorProto:
    original = TensorProto()
    original.CopyFrom(tensor)
    for field, _ in tensor.ListFields():
        if field.name not in ("name", "dims", "data_type"):
            tensor.ClearField(field.name)
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="held", value=str(number))
    return original


def _order_and_bound_functions(model: ModelProto, most_nodes: int) -> None:
    """Put each function after those that it calls, and count what the graph would expand to.

    Forty functions that each call the next one twice fit in two kilobytes.
    """
    functions = {(function.domain, function.name, function.overload): function for function in model.functions}
    if len(functions) < len(model.functions):
        raise UnsupportedModel("two of the model's functions have the same name")
    calls = {key: functions.keys() & map(_callee, nodes_in(function.node)) for key, function in functions.items()}
    try:
        order = list(TopologicalSorter(calls).static_order())
    except CycleError as error:
        raise UnsupportedModel(f"the function {error.args[1][0][1]!r:.200} calls itself") from None
    sizes: dict[_FunctionKey, tuple[int, int]] = {}
    for key in order:
        sizes[key] = _expanded_size(list(functions[key].node), sizes)
    nodes, nbytes = _expanded_size(list(model.graph.node), sizes)
    if nodes > most_nodes or nbytes > MAX_EXPANDED_BYTES:
        raise UnsupportedModel(
            f"with its functions expanded, the model would pass the limit of {most_nodes:,} nodes, "
            f"or of {MAX_EXPANDED_BYTES >> 20} MiB for the nodes without their weights"
        )
    ordered = [FunctionProto.FromString(functions[key].SerializeToString()) for key in order]
    model.ClearField("functions")
    model.functions.extend(ordered)


def _callee(node: NodeProto) -> _FunctionKey:
    return node.domain, node.op_type, node.overload


def _expanded_size(nodes: list[NodeProto], sizes: dict[_FunctionKey, tuple[int, int]]) -> tuple[int, int]:
    """The count and the bytes of these nodes, with the body of each function that they call."""
    bodies = [sizes.get(_callee(node), (0, 0)) for node in nodes_in(nodes)]
    count = sum(max(body_count, 1) for body_count, _ in bodies)
    nbytes = sum(node.ByteSize() for node in nodes) + sum(body_bytes for _, body_bytes in bodies)
    return min(count, 2**62), min(nbytes, 2**62)


def _run_tools(content: bytes) -> bytes:
    problem = "onnx's tools could not expand the model's functions or convert its opset"
    command = [sys.executable, "-P", str(_SCRIPT), str(OLDEST_DIRECT_OPSET), str(len(content) + MAX_EXPANDED_BYTES)]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "OPENBLAS_NUM_THREADS": "1"}
    try:
        child = subprocess.run(command, input=content, capture_output=True, env=environment, timeout=MAX_SECONDS)
    except subprocess.TimeoutExpired:
        raise UnsupportedModel(f"{problem} within {MAX_SECONDS} seconds") from None
    if child.returncode < 0:
        raise UnsupportedModel(f"{problem}: they crashed ({signal.strsignal(-child.returncode)})")
    if child.returncode:
        reason = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise UnsupportedModel(f"{problem}: {reason.rpartition(' failed: ')[2]:.300}")
    return child.stdout
