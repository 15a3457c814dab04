"""The operators of the domain `bytemill`: each is a layer in its stored form."""

from bytemill.errors import InvalidArgument, UnsupportedModel
from bytemill.graph.builders.folding import make
from bytemill.graph.ir.nodes import FLOAT16, FLOAT32, INT32, INT64, Constant, HalfTable, Node, Op
from bytemill.graph.onnx.operators.onnx_node import OnnxNode, operator
from bytemill.graph.primitives.bags import Bags
from bytemill.graph.primitives.elementwise import Cast
from bytemill.graph.primitives.pooling import Pool, SequencePool
from bytemill.graph.primitives.product import PackedProduct
from bytemill.graph.primitives.windows import Window
from bytemill.graph.sizes.dims import show
from bytemill.layers.embedding_bag import EmbeddingBag
from bytemill.layers.layer import Layer
from bytemill.layers.operators import OPERATORS, build_layer
from bytemill.layers.pool import PoolLayer
from bytemill.layers.product import ProductLayer
from bytemill.layers.stored import DOMAIN, OPSET
from bytemill.tensors import Array, TensorSpec


def check_stored_form(node: OnnxNode, inputs: tuple[str, ...]) -> None:
    """A file from a later release may say more than this one understands, which must not be ignored."""
    if node.opset != OPSET:
        raise UnsupportedModel(f"the opset of the domain {DOMAIN} is {node.opset}; it must be {OPSET}")
    if len(node.inputs) > len(inputs):
        raise InvalidArgument(f"it has {len(node.inputs)} inputs; they must be {', '.join(inputs)}")


@operator(*OPERATORS, domain=DOMAIN)
def stored_layer(node: OnnxNode) -> Node:
    cls = OPERATORS[node.op_type]
    names = cls.node_inputs()
    check_stored_form(node, names)
    given = {name: index for index, name in enumerate(names) if node.optional(index)}
    arrays = {name: _array(node, given.pop(name), name) for name in cls.array_names if name in given}
    layer = build_layer(node.op_type, node.attributes, arrays)
    if list(given) != (wanted := [spec.name for spec in layer.inputs]):
        raise InvalidArgument(f"it is given {list(given)}; with these attributes it takes {wanted}")
    operands = (_operand(node.input(given[spec.name]), spec) for spec in layer.inputs)
    if isinstance(layer, EmbeddingBag):
        op = Bags(layer.arguments["mode"], layer.table.width, layer.table.bits, has_offsets=True)
        return make(op, Node((HalfTable if layer.packed.dtype == FLOAT16 else Constant)(layer.packed)), *operands)
    return make(_op_for(layer), *operands)


def _array(node: OnnxNode, index: int, name: str) -> Array:
    """Float16 weights stay as they are stored."""
    array = node.input(index)
    return array.op.values if isinstance(array.op, Constant) and name == "weight" else node.constant(index, name)


def _operand(node: Node, spec: TensorSpec) -> Node:
    convertible = (node.dtype, spec.dtype) in ((FLOAT32, FLOAT16), (INT32, INT64))
    if node.rank != len(spec.shape) or not (convertible or node.dtype == spec.dtype):
        raise InvalidArgument(
            f"{spec.name} is {node.dtype} {show(node.shape)}; it must be {spec.dtype} with {len(spec.shape)} axes"
        )
    return Node(Cast(spec.dtype), [node]) if convertible else node


def _op_for(layer: Layer) -> Op:
    """A stored layer's bits are fixed, so its product comes packed, where no rewrite looks into it."""
    if isinstance(layer, ProductLayer):
        return PackedProduct(layer.weights, window=Window(**vars(layer.window)), epilogue=layer.epilogue)
    if isinstance(layer, PoolLayer):
        return Pool(Window(**vars(layer.window)), layer.average)
    return SequencePool(**layer.arguments)
