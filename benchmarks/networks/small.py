"""Networks that run in well under a millisecond, where narrow products and the cost of a call decide the race."""

import numpy as np
import onnx

from .network import Network


def perceptron(net: Network, x: str, *widths: int) -> str:
    for index in range(len(widths) - 1):
        x = net.node("Gemm", net.relu(x) if index else x, *net.weights((widths[index + 1], widths[index]), 1), transB=1)
    return x


def tabular() -> onnx.ModelProto:
    net = Network()
    scale, mean = net.gains_and_biases(30)
    x = net.node("Mul", net.node("Sub", net.input("features", np.float32, ("batch", 30)), mean), scale)
    net.node("Softmax", perceptron(net, x, 30, 100, 50, 4))
    return net.model("probabilities", np.float32, ("batch", 4))


def ranker() -> onnx.ModelProto:
    """DLRM's plan, on 100 candidates: bags of embeddings, the product of each pair, and one score."""
    net, candidates, tables, width = Network(), 100, 7, 64
    vectors = [dense := perceptron(net, net.input("dense", np.float32, (candidates, 13)), 13, 128, width)]
    for table in range(tables):
        ids = net.input(f"ids_{table}", np.int64, (candidates, 10))
        rows = net.node("Gather", net.weights((10_000, width), 1)[0], ids)
        vectors.append(net.node("ReduceSum", rows, np.int64([1]), keepdims=0))
    stacked = net.reshape(net.node("Concat", *vectors, axis=1), 0, len(vectors), width)
    pairs = net.node("Flatten", net.node("MatMul", stacked, net.node("Transpose", stacked, perm=[0, 2, 1])))
    perceptron(net, net.node("Concat", dense, pairs, axis=1), width + len(vectors) ** 2, 256, 64, 1)
    return net.model("score", np.float32, (candidates, 1))


def keyword_spotter() -> onnx.ModelProto:
    """A second of sound, as 40 bands by 100 frames, through two 1-D convolutions and an LSTM."""
    net, width, words = Network(), 128, 35
    x = net.input("bands", np.float32, ("batch", 40, 100))
    for channels in (40, width):
        x = net.relu(net.node("Conv", x, *net.weights((width, channels, 5), 1), strides=[2], pads=[2, 2]))
    gates = (net.weights((4 * width, width), 0.7)[0][None] for _ in range(2))
    states = net.node("LSTM", net.node("Transpose", x, perm=[2, 0, 1]), *gates, hidden_size=width)
    perceptron(net, net.node("ReduceMean", states, axes=[0, 1], keepdims=0), width, words)
    return net.model("logits", np.float32, ("batch", words))
