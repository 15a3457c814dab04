"""Seeded random graphs, which try the layout rewrites, buffer reuse and copy kernels in combination."""

import numpy as np
import pytest

from tests.graph.growing_graph import GrowingGraph
from tests.graph.onnx_files import assert_agrees, ints, normal, run_everywhere


class RandomGraph(GrowingGraph):
    """Each method that takes `(x, shape)` adds a node or two, and returns the result's name and shape."""

    def __init__(self, seed):
        super().__init__(seed)
        self.shape = tuple(self.random.choice([1, 2, 3, 4, 6, 17]) for _ in range(4))
        self.tensors = [("x", self.shape)]
        moves = [self.transpose, self.reshape, self.slice, self.pad, self.gather, self.concat, self.mean]
        others = [self.activate, self.combine, self.combine, self.conv, self.conv, self.pool, self.requantize]
        others += [self.resize, self.conv_transpose, self.tile, self.instance_norm]
        others += [self.select, self.accumulate, self.reduce, self.best, self.einsum, self.scatter, self.look_up]
        for _ in range(self.random.randint(2, 12)):
            source = self.random.choice(self.tensors[-3:])
            self.tensors.append(self.random.choice(moves + others)(*source))

    def model(self, free):
        sizes = ",".join(f"d{axis}" if free else str(size) for axis, size in enumerate(self.shape))
        return self.finish(sizes, [self.tensors[-1][0], self.random.choice(self.tensors[1:])[0]])

    def axis(self, shape):
        return self.random.randrange(len(shape))

    def transpose(self, x, shape):
        order = self.random.sample(range(len(shape)), len(shape))
        return self.node(f"Transpose<perm={order}>", x), tuple(shape[axis] for axis in order)

    def reshape(self, x, shape):
        axis = self.axis(shape)
        if len(shape) > 2 and axis and self.random.random() < 0.5:
            shape = (*shape[: axis - 1], shape[axis - 1] * shape[axis], *shape[axis + 1 :])
        elif len(shape) < 6:
            factor = self.random.choice([n for n in (1, 2, 3) if shape[axis] % n == 0])
            shape = (*shape[:axis], factor, shape[axis] // factor, *shape[axis + 1 :])
        return self.node("Reshape", x, ints(*shape)), shape

    def slice(self, x, shape):
        axis, step = self.axis(shape), self.random.choice([1, 1, 2, -1, -3])
        start, stop = self.random.randrange(shape[axis]), 10**6 * step
        length = len(range(shape[axis])[start:stop:step])
        return self.node("Slice", x, ints(start), ints(stop), ints(axis), ints(step)), resized(shape, axis, length)

    def pad(self, x, shape):
        mode = self.random.choice(["constant", "edge", "reflect", "wrap"])
        pads = [self.random.choice([0, min(size - 1, 2)]) for size in shape * 2]
        padded = tuple(size + sum(pads[axis :: len(shape)]) for axis, size in enumerate(shape))
        return self.node(f'Pad<mode="{mode}">', x, ints(*pads)), padded

    def gather(self, x, shape):
        axis = self.axis(shape)
        indices = [self.random.randrange(-shape[axis], shape[axis]) for _ in range(3)]
        return self.node(f"Gather<axis={axis}>", x, ints(*indices)), resized(shape, axis, 3)

    def concat(self, x, shape):
        axis = self.axis(shape)
        return self.node(f"Concat<axis={axis}>", x, self.like(shape)), resized(shape, axis, 2 * shape[axis])

    def mean(self, x, shape):
        axes = self.random.sample(range(len(shape)), self.random.randint(1, 2))
        return self.node("Sub", x, self.node("ReduceMean", self.node("Relu", x), ints(*axes))), shape

    def activate(self, x, shape):
        ops = ["Relu", "LeakyRelu", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh", "Erf", "Abs", "Sin"]
        ops += [f"{op}<axis={self.axis(shape)}>" for op in ("Softmax", "LogSoftmax")]
        return self.node(self.random.choice(ops), x), shape

    def combine(self, x, shape):
        constant = normal(*(self.random.choice([1, size]) for size in shape[self.axis(shape) :]))
        operands = self.random.sample([x, self.random.choice([constant, self.like(shape)])], 2)
        return self.node(self.random.choice(["Add", "Add", "Sub", "Mul"]), *operands), shape

    def conv(self, x, shape):
        if len(shape) in (2, 6):
            return self.node("MatMul", x, normal(shape[-1], shape[-1], scale=shape[-1] ** -0.5)), shape
        rank, groups = len(shape) - 2, self.random.choice([1, shape[1]])
        w = normal(shape[1], shape[1] // groups, *[3] * rank, scale=(shape[1] // groups * 3**rank) ** -0.5)
        return self.node(f"Conv<pads={[1] * 2 * rank}, group={groups}>", x, w, normal(shape[1])), shape

    def pool(self, x, shape):
        if len(shape) in (2, 6):
            return self.activate(x, shape)
        op, rank = self.random.choice(["MaxPool", "AveragePool"]), len(shape) - 2
        side = self.random.choice([3, 5])
        return self.node(f"{op}<kernel_shape={[side] * rank}, pads={[side // 2] * 2 * rank}>", x), shape

    def resize(self, x, shape):
        mode, size = self.random.choice(["nearest", "linear"]), self.random.choice([2, 3, 8])
        # ONNX Runtime interpolates only along the last axes.
        if mode == "nearest" or len(shape) in (2, 4):
            axis = self.axis(shape) if mode == "nearest" else len(shape) - self.random.randint(1, 2)
            shape = resized(shape, axis, size)
            x = self.node(f'Resize<mode="{mode}">', x, np.float32([]), np.float32([]), ints(*shape))
        return self.activate(x, shape)

    def conv_transpose(self, x, shape):
        if len(shape) in (2, 6) or np.prod(shape) > 5000:
            return self.activate(x, shape)
        rank, groups, kernel = len(shape) - 2, self.random.choice([1, shape[1]]), self.random.choice([2, 3, 4])
        w = normal(shape[1], shape[1] // groups, *[kernel] * rank, scale=(shape[1] // groups) ** -0.5)
        pads = [(kernel - 1) // 2] * rank + [(kernel - 2) // 2] * rank
        y = self.node(f"ConvTranspose<strides={[2] * rank}, pads={pads}, group={groups}>", x, w, normal(shape[1]))
        return y, (*shape[:2], *(2 * size for size in shape[2:]))

    def tile(self, x, shape):
        repeats = resized((1,) * len(shape), self.axis(shape), 2)
        return self.node("Tile", x, ints(*repeats)), tuple(np.multiply(shape, repeats).tolist())

    def instance_norm(self, x, shape):
        if len(shape) == 2:
            return self.activate(x, shape)
        return self.node("InstanceNormalization<epsilon=0.1>", x, normal(shape[1]), normal(shape[1], seed=1)), shape

    def select(self, x, shape):
        """The larger of two, which does not jump where they are nearly equal."""
        other = self.like(shape)
        return self.node("Where", self.node("Not", self.node("Less", x, other)), x, other), shape

    def accumulate(self, x, shape):
        attributes = f"reverse={self.random.randrange(2)}, exclusive={self.random.randrange(2)}"
        return self.node(f"CumSum<{attributes}>", self.node("Tanh", x), np.int64(self.axis(shape))), shape

    def reduce(self, x, shape):
        op = self.random.choice(["ReduceMax", "ReduceMin", "ReduceL1", "ReduceL2", "ReduceLogSumExp"])
        axis = self.axis(shape)
        return self.node(op, x, ints(axis)), resized(shape, axis, 1)

    def best(self, x, shape):
        axis = self.axis(shape)
        count = self.random.randint(1, shape[axis])
        values = self.node(f"TopK<axis={axis}, largest={self.random.randrange(2)}>", x, ints(count))
        self.lines[-1] = self.lines[-1].replace(" =", f", {values}_places =", 1)
        return values, resized(shape, axis, count)

    def einsum(self, x, shape):
        labels, axis = "abcdef"[: len(shape)], self.axis(shape)
        result, sizes = (
            self.random.sample(labels.replace(labels[axis], "z"), len(shape)),
            dict(zip(labels, shape, strict=True)),
        )
        w = normal(3, shape[axis], scale=shape[axis] ** -0.5)
        y = self.node(f'Einsum<equation="{labels},z{labels[axis]}->{"".join(result)}">', x, w)
        return y, tuple(sizes.get(label, 3) for label in result)

    def scatter(self, x, shape):
        axis = self.axis(shape)
        places = np.random.default_rng(len(self.lines)).integers(-shape[axis], shape[axis], resized(shape, axis, 2))
        updates = self.node(f"GatherElements<axis={axis}>", self.like(shape), np.flip(places, axis))
        return self.node(f'ScatterElements<axis={axis}, reduction="add">', x, places, updates), shape

    def look_up(self, x, shape):
        """Bags of rows from x itself."""
        if len(shape) != 2:
            return self.reshape(x, shape)
        indices = np.random.default_rng(len(self.lines)).integers(-shape[0], shape[0], (3, 4))
        return self.node("ReduceSum<keepdims=0>", self.node("Gather", x, indices), ints(1)), (3, shape[1])

    def requantize(self, x, shape):
        if x != "x":  # elsewhere a last-bit difference could round the other way
            return self.activate(x, shape)
        parameters = np.float32(0.02), self.random.choice([np.uint8(100), np.int8(-3)])
        return self.node("DequantizeLinear", self.node("QuantizeLinear", x, *parameters), *parameters), shape

    def like(self, shape):
        return self.random.choice([name for name, other in self.tensors if other == shape])


def resized(shape, axis, size):
    return (*shape[:axis], size, *shape[axis + 1 :])


def check_graph(seed):
    graph = RandomGraph(seed)
    model, feeds = graph.model(free=seed % 2), {"x": normal(*graph.shape)}
    assert_agrees(model, feeds, tolerance=1e-4)
    if seed % 5 == 0:
        run_everywhere(model, feeds)


@pytest.mark.parametrize("hundred", range(4))
def test_random_graphs_agree_with_onnxruntime(hundred):
    for seed in range(100 * hundred, 100 * hundred + 100):
        check_graph(seed)
