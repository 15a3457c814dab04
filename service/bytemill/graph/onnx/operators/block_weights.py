"""MatMulNBits, ONNX Runtime's product with weights of a few bits."""

import numpy as np

from bytemill.binding.packed import BlockWeights
from bytemill.errors import InvalidArgument, UnsupportedModel
from bytemill.graph.builders import build
from bytemill.graph.builders.folding import make
from bytemill.graph.ir.nodes import Node
from bytemill.graph.onnx.operators.onnx_node import MICROSOFT, OnnxNode, operator
from bytemill.graph.primitives.product import Product
from bytemill.graph.sizes.dims import show
from bytemill.tensors import Array


def _table(node: OnnxNode, index: int, role: str, dtype: str, rows: int, columns: int) -> Array:
    """Older files keep these flat."""
    values = node.constant(index, role)
    if values.dtype != dtype or values.size != rows * columns:
        raise InvalidArgument(f"{role} is {values.dtype} {show(values.shape)}; it must be {dtype} [{rows}, {columns}]")
    return values.reshape(rows, columns)


def _zero_points(node: OnnxNode, outputs: int, blocks: int, bits: int) -> Array:
    given = node.optional(3)
    if not given:
        return np.full((outputs, blocks), 2 ** (bits - 1), np.float32)
    if given.dtype.kind == "f":
        return _table(node, 3, "zero_points", "float32", outputs, blocks)
    packed = _table(node, 3, "zero_points", "uint8", outputs, -(-blocks * bits // 8))
    unpacked = (packed[:, :, None] >> np.arange(0, 8, bits, dtype=np.uint8)) & (2**bits - 1)
    return np.asarray(unpacked.reshape(outputs, -1)[:, :blocks], np.float32)


@operator("MatMulNBits", domain=MICROSOFT)
def mat_mul_n_bits(node: OnnxNode) -> Node:
    """It computes in float32, which every accuracy_level allows."""
    depth, outputs, block = (node.attribute(name, 0) for name in ("K", "N", "block_size"))
    bits = node.attribute("bits", 4)
    if bits not in (2, 4, 8):
        raise UnsupportedModel(f"bits is {bits}; it must be 2, 4 or 8")
    if node.optional(4) or node.attribute("weight_prepacked", 0):
        raise UnsupportedModel("g_idx and weight_prepacked are not supported")
    if min(depth, outputs) < 1 or block < 16 or block.bit_count() != 1:
        raise InvalidArgument(
            f"K, N and block_size are {depth}, {outputs} and {block}; they must be positive, "
            "and the last a power of two from 16 on"
        )
    blocks = -(-depth // block)
    integers = _table(node, 1, "B", "uint8", outputs, blocks * block * bits // 8)
    scales = _table(node, 2, "scales", "float32", outputs, blocks)
    zero_points = _zero_points(node, outputs, blocks, bits)
    y = make(Product(BlockWeights(integers, scales, zero_points, depth=depth, bits=bits, block=block)), node.real())
    return build.apply("add", y, node.real(5)) if node.optional(5) else y
