"""Graphs that together hold every primitive, for the test of what each claims about rows.

Each is ONNX text that makes `y` from `WEIGHTS` and the float inputs `x` and `other`. Those are square, so that a
primitive which mixes rows can still give a result of the right shape. Give a primitive a case for each way to use it.
"""

import numpy as np

from tests.graph.onnx_files import ints, normal

ROWS = 4
WEIGHTS = {
    "matrix": normal(ROWS, ROWS),
    "kernel": normal(2, 2, 2),
    "cube": ints(ROWS, 2, 2),
    "flat": ints(-1),
    "order": ints(2, 0, 3, 1),
    "offsets": ints(0, 2, 2, 3, 4),
    "zero": ints(0),
    "one": ints(1),
    "back": ints(-1),
    "far": ints(-99),
    "first": np.int64(0),
    "scale": np.float32(0.02),
    "down": ints(1, 0, -1, 0),
    "across": ints(0, 1, 0, 2),
    "images": ints(ROWS, 1, 2, 2),
    "wide": ints(1, 16, 1, 1),
    "filters": normal(16, 16, 3, 3),
    "column": normal(8 * ROWS, 1),
    "gain": normal(ROWS),
    "bytes": normal(ROWS, ROWS, scale=30).astype(np.int8),
    "halves": normal(ROWS, ROWS).astype(np.float16),
    "image": ints(ROWS, 1, 2, 2),
    "pair": normal(2),
    "wider": np.array([1, 1.5], np.float32),
    "taller": np.array([1.2, 1], np.float32),
    "twice": ints(1, 2),
    "twice_down": ints(2, 1),
    "box": np.array([0.1, 0.2, 0.8, 0.9], np.float32),
    "transforms": normal(ROWS, 2, 3),
}
_CUBES = "a = Reshape(x, cube)  b = Reshape(other, cube)"
_VECTOR = "v = Gather<axis=1>(x, first)"
_INDICES = f"{_VECTOR}  s = Sigmoid(v)  t = Add(s, s)  i = Cast<to=7>(t)"

CASES = [
    "s = Sub(x, other)  q = QuantizeLinear(s, scale)  y = DequantizeLinear(q, scale)",
    "a = Cast<to=11>(x)  b = Add(a, a)  y = Cast<to=1>(b)",
    "y = Reshape(x, flat)",
    f"{_VECTOR}  s = Shape(x)  y = Expand(v, s)",
    "c = Slice(x, zero, one, one)  s = Shape(x)  y = Expand(c, s)",
    "y = Transpose(x)",
    f"{_CUBES}  y = Transpose<perm=[0,2,1]>(a)",
    "y = Slice(x, back, far, zero, back)",
    "y = Slice(x, back, far, one, back)",
    "y = Concat<axis=0>(x, other)",
    "y = Concat<axis=1>(x, other)",
    "y = Pad(x, down)",
    'y = Pad<mode="reflect">(x, across)',
    "y = Gather(x, order)",
    "y = Gather<axis=1>(x, order)",
    f"{_INDICES}  y = Gather(other, i)",
    f"{_INDICES}  y = Gather<axis=1>(other, i)",
    "y = Softmax(x)",
    f"{_VECTOR}  y = Softmax(v)",
    "q, s, z = DynamicQuantizeLinear(x)  y = DequantizeLinear(q, s, z)",
    "y = MatMul(x, other)",
    f"{_CUBES}  y = MatMul(a, b)",
    "p = MatMul(x, matrix)  y = Add(p, other)",
    f"{_VECTOR}  y = MatMul(v, matrix)",
    f"{_CUBES}  c = Conv<pads=[1,1]>(a, kernel)  y = MaxPool<kernel_shape=[2]>(c)",
    'y = Resize<mode="linear">(x, , wider)',
    'y = Resize<mode="linear">(x, , taller)',
    'y = Resize<mode="linear", coordinate_transformation_mode="tf_crop_and_resize">(x, box, wider)',
    "y = Tile(x, twice)",
    "y = Tile(x, twice_down)",
    f"{_CUBES}  y = ConvTranspose<strides=[2]>(a, kernel)",
    f"{_CUBES}  w = Transpose<perm=[1,2,0]>(b)  y = ConvTranspose(a, w)",
    f"{_CUBES}  y = Conv(a, b)",
    f"{_CUBES}  p, i = MaxPool<kernel_shape=[2]>(a)  y = MaxUnpool<kernel_shape=[2]>(p, i)",
    f"{_CUBES}  n = InstanceNormalization(a, pair, pair)  y = LRN<size=3, alpha=1.0>(n)",
    "a = Reshape(x, image)  b = Reshape(other, image)  y = GridSample(a, b)",
    "a = Reshape(x, image)  b = AffineGrid(transforms, image)  y = GridSample(a, b)",
    f"{_INDICES}  a = Reshape(x, image)  y = RoiAlign(a, other, i)",
    'y = bytemill.sequence_pool<mode="sum">(x, offsets)',
    "a = Reshape(x, images)  b = Expand(a, wide)  y = Conv<pads=[3,3,3,3]>(b, filters)",
    "a = Concat<axis=1>(x, x, x, x, other, other, other, other)  y = MatMul(a, column)",
    "a = Concat<axis=1>(x, other, x)  y = bytemill.attention(a, offsets)",
    "p = bytemill.dynamic_dense(x, bytes, gain)  y = Add(p, other)",
    f"{_VECTOR}  y = bytemill.dynamic_dense(v, bytes, gain)",
    f"{_VECTOR}  y = LayerNormalization(other, v, v)",
    f"{_VECTOR}  y = LpNormalization(v)",
    f"{_INDICES}  h = Gather(halves, i)  y = Cast<to=1>(h)",
]
