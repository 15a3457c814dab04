"""Transformers as an exporter writes them, with attention spelled out."""

import numpy as np
import onnx

from .network import CLASSES, RESIDUAL_GAIN, Network

WIDTH = 384


def attention(net: Network, x: str, heads: int, mask: str | None = None) -> str:
    query, key, value = (
        net.node("Transpose", net.reshape(net.linear(x, WIDTH, WIDTH, 0.7), 0, 0, heads, WIDTH // heads), perm=order)
        for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    )
    scores = net.node("Div", net.node("MatMul", query, key), np.float32((WIDTH // heads) ** 0.5))
    shares = net.node("Softmax", net.node("Add", scores, mask) if mask else scores, axis=-1)
    mixed = net.node("Transpose", net.node("MatMul", shares, value), perm=[0, 2, 1, 3])
    return net.linear(net.reshape(mixed, 0, 0, WIDTH), WIDTH, WIDTH, RESIDUAL_GAIN)


def feed_forward(net: Network, x: str) -> str:
    return net.linear(net.gelu(net.linear(x, WIDTH, 4 * WIDTH)), 4 * WIDTH, WIDTH, RESIDUAL_GAIN)


def vit_small() -> onnx.ModelProto:
    net = Network()
    patches = net.node("Conv", net.image(), *net.weights((WIDTH, 3, 16, 16), 0.7), strides=[16, 16])
    x = net.node("Transpose", net.reshape(patches, 0, WIDTH, -1), perm=[0, 2, 1])
    x = net.node("Add", x, net.weights((14 * 14, WIDTH), 1)[0])
    for _ in range(12):
        x = net.node("Add", x, attention(net, net.layer_norm(x, WIDTH), heads=6))
        x = net.node("Add", x, feed_forward(net, net.layer_norm(x, WIDTH)))
    net.linear(net.node("ReduceMean", net.layer_norm(x, WIDTH), axes=[1], keepdims=0), WIDTH, CLASSES)
    return net.model("logits", np.float32, ("batch", CLASSES))


def minilm() -> onnx.ModelProto:
    net = Network()
    ids, mask = (net.input(name, np.int64, ("batch", "length")) for name in ("input_ids", "attention_mask"))
    length = net.node("Shape", ids, start=1)
    positions = net.node("Slice", net.weights((512, WIDTH), 1)[0], np.int64([0]), length)
    x = net.layer_norm(net.node("Add", net.node("Gather", net.weights((30522, WIDTH), 1)[0], ids), positions), WIDTH)
    kept = net.node("Cast", net.node("Unsqueeze", mask, np.int64([1, 2])), to=onnx.TensorProto.FLOAT)
    penalty = net.node("Mul", net.node("Sub", np.float32(1), kept), np.finfo(np.float32).min)
    for _ in range(6):
        x = net.layer_norm(net.node("Add", x, attention(net, x, heads=12, mask=penalty)), WIDTH)
        x = net.layer_norm(net.node("Add", x, feed_forward(net, x)), WIDTH)
    return net.model("last_hidden_state", np.float32, ("batch", "length", WIDTH))
