"""Whatever graph for one text the proof accepts must give each of many texts what it gives that text alone."""

from collections import Counter
from dataclasses import replace

import numpy as np

import bytemill
from bytemill.graph.onnx.reader import Reader
from bytemill.graph.onnx.translate import translate
from bytemill.graph.packing import pack
from bytemill.graph.rewrites import optimize
from bytemill.runtime.compiled import Compiled
from bytemill.runtime.network import Network
from tests.graph.growing_graph import GrowingGraph
from tests.graph.onnx_files import assert_same_bits, ints, model_of, normal

TEXTS = [ints(3, 1, 4, 1, 5), ints(9), ints(2, 6), ints(5, 3, 5), ints(8, 9, 7, 9)]


class OneTextGraph(GrowingGraph):
    """Every tensor has four axes, and each step works along any of them, whether it is the tokens' or not."""

    def __init__(self, seed):
        super().__init__(seed)
        count = self.node("Shape", "ids")
        self.places = self.node("Range", np.int64(0), self.node("Squeeze", count), np.int64(1))
        self.made = [self.node("Reshape", self.node("Gather", normal(10, 6), "ids"), ints(1, -1, 2, 3))]
        for _ in range(self.random.randint(1, 4)):
            self.made.append(self.step(self.made[-1], self.random.randrange(4)))
        y = self.made[-1]
        for axis in self.random.sample(range(4), 4):
            y = self.node("ReduceSum", self.node("Sin", y), ints(axis))
        self.model = model_of(f"(int64[T] ids) => (float[] {y}) {{ {' '.join(self.lines)} }}", **self.weights)

    def positions(self, axis):
        return self.node("Reshape", self.places, ints(*(-1 if i == axis else 1 for i in range(4))))

    def step(self, x, axis):
        draw, node = self.random, self.node
        start, stop = draw.choice([(0, 1), (-1, 99), (1, 99), (0, 2), (0, 50)])
        steps = [
            lambda: node(f"Transpose<perm={draw.sample(range(4), 4)}>", x),
            lambda: node(f"{draw.choice(['Softmax', 'LpNormalization'])}<axis={axis}>", x),
            lambda: node(draw.choice(["ReduceMax", "ReduceMean"]), x, ints(axis)),
            lambda: node("Slice", x, ints(start), ints(stop), ints(axis)),
            lambda: node(f"Gather<axis={axis}>", x, ints(draw.choice([0, -1]))),
            lambda: node(f"Concat<axis={axis}>", x, node("Expand", np.float32(1), node("Shape", x))),
            lambda: node("Tile", x, ints(*(1 + (i == axis) for i in range(4)))),
            lambda: node(
                "Reshape", x, ints(*draw.choice([(0, 0, 1, -1), (0, 1, -1, 1), (1, 2, -1, 3), (-1, 1, 3, 2)]))
            ),
            lambda: node("Mul", x, draw.choice(self.made)),
            lambda: node("MatMul", x, draw.choice([normal(3, 3), node("Transpose<perm=[0,1,3,2]>", x)])),
            lambda: node("Add", x, node("Cast<to=1>", self.positions(draw.choice([1, axis])))),
            lambda: node("Add", x, node("Cast<to=1>", node("Sub", self.positions(axis), self.positions(1)))),
            lambda: node("Cast<to=1>", node("CumSum", node("Cast<to=7>", node("Ceil", x)), np.int64(axis))),
        ]
        return draw.choice(steps)()


def feeds_of(texts):
    return {"ids": np.concatenate(texts), "offsets": np.cumsum([0, *map(len, texts)])}


def test_random_graphs():
    outcomes = Counter()
    for seed in range(250):
        content = OneTextGraph(seed).model.SerializeToString()
        try:
            graph = translate(Reader(lambda _: content))  # noqa: B023
        except bytemill.UnsupportedModel:
            continue
        rewritten = optimize(replace(graph, one_text_limit=8))
        outcomes["unproven" if rewritten.one_text_limit else "proven"] += 1
        if not rewritten.one_text_limit:
            one, many = (Network(Compiled(pack(each), None, {})) for each in (optimize(graph), rewritten))
            ((name, together),) = many.run(feeds_of(TEXTS)).items()
            for text, found in zip(TEXTS, together[:, None], strict=True):
                np.testing.assert_allclose(found, one.run({"ids": text})[name], atol=1e-4, err_msg=f"seed {seed}")
                assert_same_bits({name: found}, many.run(feeds_of([text])))
    assert outcomes["proven"] > 60 and outcomes["unproven"] > 60, outcomes
