"""Small float networks with the blocks of real ones, and ONNX Runtime's quantizer to make each form of them."""

import logging

import numpy as np
import onnx

from tests.graph.onnx_files import ints, model_of, normal

from onnxruntime import quantization  # isort: skip (after the telemetry setting)

UNSIGNED = quantization.QuantType.QUInt8
QOPERATOR = {"quant_format": quantization.QuantFormat.QOperator}
STATIC_FORMS = {
    "qdq-signed": {},
    "qdq-unsigned-per-channel": {"activation_type": UNSIGNED, "per_channel": True},
    "qdq-unsigned-weights": {"activation_type": UNSIGNED, "weight_type": UNSIGNED},
    "qdq-symmetric": {"per_channel": True, "extra_options": {"ActivationSymmetric": True}},
    "qdq-float-weights": {"extra_options": {"AddQDQPairToWeight": True, "DedicatedQDQPair": True}},
    "qdq-partly": {"op_types_to_quantize": ["Conv", "MatMul"]},
    "qoperator-signed-per-channel": {**QOPERATOR, "per_channel": True},
    "qoperator-unsigned": {**QOPERATOR, "activation_type": UNSIGNED},
    "qoperator-unsigned-weights": {**QOPERATOR, "activation_type": UNSIGNED, "weight_type": UNSIGNED},
}
DYNAMIC_FORMS = {
    "dynamic-unsigned": {"weight_type": UNSIGNED},
    "dynamic-signed": {},
    "dynamic-per-channel": {"per_channel": True},
}
FORMS = [*STATIC_FORMS, *DYNAMIC_FORMS]
OTHER_WIDTHS = {
    "16-bit": {"activation_type": quantization.QuantType.QUInt16, "weight_type": quantization.QuantType.QInt16},
    "4-bit-weights": {"weight_type": quantization.QuantType.QInt4, "per_channel": True},
}


def distance(a, b):
    return np.linalg.norm(a - b) / np.linalg.norm(b)


def layers(**shapes):
    """For each name, weights `w<name>` that keep the signal's size, and a bias `b<name>`."""
    weights = {}
    for seed, (name, shape) in enumerate(shapes.items()):
        weights[f"w{name}"] = normal(*shape, seed=seed, scale=(2 / np.prod(shape[1:])) ** 0.5)
        weights[f"b{name}"] = normal(shape[0], seed=seed, scale=0.2)
    return weights


def residual_network():
    text = """(float[N,3,H,W] x) => (float[N,10] y) {
        c1 = Conv<strides=[2,2], pads=[2,2,2,2]>(x, w1, b1)  r1 = Relu(c1)
        p = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(r1)
        c2 = Conv<pads=[1,1,1,1], group=4>(p, w2, b2)  r2 = Relu(c2)
        c3 = Conv(r2, w3, b3)  skip = Conv(p, w4, b4)
        sum = Add(c3, skip)  r3 = Relu(sum)
        mean = GlobalAveragePool(r3)  flat = Flatten(mean)  y = Gemm<transB=1>(flat, w5, b5)
    }"""
    shapes = {"1": (16, 3, 5, 5), "2": (16, 4, 3, 3), "3": (24, 16, 1, 1), "4": (24, 16, 1, 1), "5": (10, 24)}
    return model_of(text, 17, **layers(**shapes))


def mobile_network():
    text = """(float[N,3,H,W] x) => (float[N,10] y) {
        c1 = Conv<strides=[2,2], auto_pad="SAME_UPPER">(x, w1, b1)  h = HardSwish(c1)
        c2 = Conv(h, w2, b2)  r2 = Clip(c2, zero, six)
        c3 = Conv<pads=[2,2,2,2], group=24>(r2, w3, b3)  s = Sigmoid(c3)  swish = Mul(c3, s)
        squeezed = ReduceMean(swish, axes)  c4 = Conv(squeezed, w4, b4)  gate = HardSigmoid(c4)
        excited = Mul(gate, swish)  c5 = Conv(excited, w5, b5)  sum = Add(h, c5)
        mean = ReduceMean<keepdims=0>(sum, axes)  y = Gemm<transB=1>(mean, w6, b6)
    }"""
    shapes = {"1": (8, 3, 4, 4), "2": (24, 8, 1, 1), "3": (24, 1, 5, 5), "4": (24, 24, 1, 1), "5": (8, 24, 1, 1)}
    constants = {"zero": np.float32(0), "six": np.float32(6), "axes": ints(-1, -2)}
    return model_of(text, 20, **layers(**shapes, **{"6": (10, 8)}), **constants)


def branching_network():
    text = """(float[N,3,20,20] x) => (float[N,10] y) {
        c1 = Conv<dilations=[2,2]>(x, w1, b1)  leaky = LeakyRelu<alpha=0.1>(c1)
        left, right = Split<axis=1>(leaky)
        c2 = Conv<pads=[1,1,1,1]>(right, w2, b2)  r2 = Relu(c2)  joined = Concat<axis=1>(left, r2)
        grouped = Reshape(joined, two_groups)  mixed = Transpose<perm=[0,2,1,3,4]>(grouped)
        shuffled = Reshape(mixed, one_group)
        normal = BatchNormalization(shuffled, gain, shift, shift, gain)  r3 = Relu(normal)
        padded = Pad(r3, margins)  c3 = Conv(padded, w3, b3)
        p = AveragePool<kernel_shape=[4,4], strides=[4,4]>(c3)
        flat = Flatten(p)  scores = Gemm<transB=1>(flat, w4, b4)  y = Softmax(scores)
    }"""
    weights = layers(**{"1": (12, 3, 3, 3), "2": (6, 6, 3, 3), "3": (5, 12, 2, 2), "4": (10, 80)})
    shapes = {"two_groups": ints(0, 2, 6, 16, 16), "one_group": ints(0, -1, 16, 16)}
    norm = {"gain": np.abs(normal(12)) + 0.5, "shift": normal(12, seed=1, scale=0.3)}
    return model_of(text, 17, **weights, **shapes, **norm, margins=ints(0, 0, 1, 0, 0, 0, 0, 1))


def segmenter():
    text = """(float[N,3,H,W] x) => (float[N,4,H,W] y) {
        c1 = Conv<pads=[1,1,1,1]>(x, w1, b1)  r1 = Relu(c1)
        p = MaxPool<kernel_shape=[4,4], strides=[4,4]>(r1)
        t2 = ConvTranspose<strides=[2,2], pads=[1,1,1,1], output_padding=[1,1]>(p, w2, b2)  r2 = Relu(t2)
        smooth = Resize<mode="linear">(r2, , twice)  blocky = Resize(p, , four_times)
        c3 = Conv(p, w3, b3)  shuffled = DepthToSpace<blocksize=4, mode="CRD">(c3)
        joined = Concat<axis=1>(smooth, blocky, shuffled, r1)  y = Conv(joined, w4, b4)
    }"""
    weights = layers(**{"1": (8, 3, 3, 3), "2": (6, 8, 3, 3), "3": (32, 8, 1, 1), "4": (4, 24, 1, 1)})
    weights["w2"] = np.ascontiguousarray(weights["w2"].swapaxes(0, 1))
    return model_of(text, 17, **weights, twice=np.float32([1, 1, 2, 2]), four_times=np.float32([1, 1, 4, 4]))


def perceptron():
    text = """(float[N,5,33] x) => (float[N,10] y) {
        m1 = MatMul(x, w1)  a1 = Add(m1, b1)  r1 = Relu(a1)
        flat = Flatten(r1)  g = Gemm(flat, w2, b2)  s = Sigmoid(g)
        m3 = MatMul(s, w3)  y = Add(m3, b3)
    }"""
    weights = layers(**{"1": (20, 33), "2": (40, 100), "3": (10, 40)})
    return model_of(text, 13, **{name: np.ascontiguousarray(value.T) for name, value in weights.items()})


NETWORKS = {
    "residual": (residual_network, (3, 32, 29)),
    "mobile": (mobile_network, (3, 23, 24)),
    "branching": (branching_network, (3, 20, 20)),
    "segmenter": (segmenter, (3, 12, 16)),
    "perceptron": (perceptron, (5, 33)),
}


class _Samples(quantization.CalibrationDataReader):
    def __init__(self, samples):
        self.remaining = iter([{"x": samples}])

    def get_next(self):
        return next(self.remaining, None)


def quantized(model, form, samples, folder):
    source, target = folder / "float.onnx", folder / "quantized.onnx"
    onnx.save(model, source)
    logging.disable(logging.WARNING)  # it advises on every call
    try:
        if form in DYNAMIC_FORMS:
            quantization.quantize_dynamic(source, target, **DYNAMIC_FORMS[form])
        else:
            quantization.quantize_static(source, target, _Samples(samples), **(STATIC_FORMS | OTHER_WIDTHS)[form])
    finally:
        logging.disable(logging.NOTSET)
    return onnx.load(target)
