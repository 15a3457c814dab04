"""Fuses an activation, or the Add of a skip connection, into the product that feeds it."""

from bytemill.binding.product_forms import ACTIVATIONS, UNCLAMPED
from bytemill.graph.builders import build
from bytemill.graph.builders.folding import is_constant
from bytemill.graph.ir.nodes import FLOAT32, Node
from bytemill.graph.primitives.elementwise import Dequantize, Function
from bytemill.graph.primitives.product import Product
from bytemill.graph.rewrites.clamps import chained, range_of
from bytemill.graph.rewrites.driver import Users
from bytemill.graph.rewrites.matching import operand_orders


def fuse_residual(node: Node, users: Users) -> Node | None:
    """Where the product's result was quantized first, its range stays, as a clamp before the sum. Its rounding goes."""
    for term, skip in _terms(node):
        rounded = build.quantization_of(term) if isinstance(term.op, Dequantize) else None
        y = term.inputs[0] if rounded else term
        if not isinstance(op := y.op, Product) or op.epilogue.addend or users[term] > 1 or users[y] > 1:
            continue
        clamp = chained(op.epilogue.clamp, range_of(rounded)) if rounded else op.epilogue.clamp
        if op.format == "int8" and op.epilogue.output == rounded:
            residual = build.quantization_of(skip) if isinstance(skip.op, Dequantize) else None
            fused = op.then(
                addend="after_bias", residual=residual, clamp_before_sum=clamp, clamp=UNCLAMPED, output=None
            )
            return Node(fused, [*y.inputs, skip.inputs[0] if residual else skip], y.name)
        if op.format != "int8" and clamp == UNCLAMPED:
            # A float16 matrix adds in the order of GemmF16, which stored models keep.
            is_gemm = op.format == "float16" and not op.window.kernel
            return Node(op.then(addend="before_bias" if is_gemm else "after_bias"), [*y.inputs, skip], y.name)
    return None


def fuse_activation(node: Node, users: Users) -> Node | None:
    """A Gelu, SiLU or HardSwish. The bits do not change."""
    match node:
        case Node(Function(name), (Node(Product() as op) as y,)) if name in ACTIVATIONS and users[y] == 1:
            if op.format != "int8" and not op.epilogue.activation and op.epilogue.addend != "last":
                return Node(op.then(activation=name), y.inputs, y.name)
    return None


def fuse_last_residual(node: Node, users: Users) -> Node | None:
    """One that follows a float product's clamp or activation. The bits do not change."""
    for y, skip in _terms(node):
        if isinstance(op := y.op, Product) and op.format != "int8" and not op.epilogue.addend and users[y] == 1:
            return Node(op.then(addend="last"), [*y.inputs, skip], y.name)
    return None


def _terms(node: Node) -> list[tuple[Node, Node]]:
    """The terms of a sum, in each order in which the second could be a skip connection."""
    terms = operand_orders(node, "add") if node.dtype == FLOAT32 else []
    return [(term, skip) for term, skip in terms if term.shape == skip.shape and not is_constant(skip)]
