"""What the generators of random graphs share."""

import random

from tests.graph.onnx_files import model_of


class GrowingGraph:
    """A graph on the float input `x`, in ONNX's text form. An input of a node is a tensor's name or a constant."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines, self.weights = [], {}

    def node(self, op, *inputs):
        names = []
        for value in inputs:
            names.append(value if isinstance(value, str) else f"k{len(self.weights)}")
            if not isinstance(value, str):
                self.weights[names[-1]] = value
        self.lines.append(f"t{len(self.lines)} = {op}({', '.join(names)})")
        return f"t{len(self.lines) - 1}"

    def finish(self, sizes, outputs):
        declared = ", ".join(f"float[] {name}" for name in dict.fromkeys(outputs))
        return model_of(f"(float[{sizes}] x) => ({declared}) {{ {' '.join(self.lines)} }}", **self.weights)
