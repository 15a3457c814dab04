"""Trials of given sizes, filled with seeded values and scaled so that few results saturate."""

import math

import numpy as np

from .harness import Trial
from .reference.convolution import from_oihw
from .reference.windows import slide
from .values import extremes, seeded, tensor


def convolved_shape(shape, outputs, kernel, arguments):
    window = {name: arguments[name] for name in ("strides", "pads", "dilations") if name in arguments}
    return (shape[0], *(axis.outputs for axis in slide(shape[1:-1], kernel, **window)), outputs)


def conv(shape, outputs, kernel, *, weight_dtype="int8", bias_dtype="int32", fill=tensor, **arguments):
    """`shape` is the input's. Further keywords are the layer's, and replace the ones chosen here."""
    rng = seeded(shape, outputs, kernel)
    groups, input_dtype = arguments.get("groups", 1), arguments.get("input_dtype", "uint8")
    output_dtype = arguments.get("output_dtype", "uint8")
    weight = fill(rng, weight_dtype, (outputs, shape[-1] // groups, *kernel))
    chosen = {
        "weight": from_oihw(weight, arguments.get("weight_layout", "oihw"), groups),
        "bias": conv_bias(rng, bias_dtype, outputs),
        "input_zero_point": 121 if input_dtype == "uint8" else -7,
    }
    if output_dtype != "int32":
        chosen |= {
            "input_scale": 0.023,
            "weight_scale": rng.uniform(0.004, 0.012, outputs).astype(np.float32),
            "output_scale": 0.03 * math.sqrt(weight[0].size),
            "output_zero_point": {"uint8": 131, "int8": -5, "float32": 0}[output_dtype],
        }
    inputs = [fill(rng, input_dtype, shape)]
    if "sum" in arguments.get("post_ops", ()):
        residual_dtype = arguments.get("residual_dtype", output_dtype)
        inputs.append(conv_residual(rng, residual_dtype, convolved_shape(shape, outputs, kernel, arguments)))
    return Trial("Conv", chosen | arguments, tuple(inputs))


def with_small_weights(trial, large_share=0.0005):
    """Halve the weights' range, as `reduce_range` does, but for a few, as one scale for a whole tensor leaves them."""
    weight = trial.arguments["weight"]
    rng, middle = seeded(weight.shape), 0 if weight.dtype == np.int8 else 128
    small = ((weight.astype(int) - middle) // 2 + middle).astype(weight.dtype)
    large = extremes(rng, weight.dtype, weight.shape)
    return trial.changed(weight=np.where(rng.random(weight.shape) < large_share, large, small))


def after_a_relu(trial, deviation, large_share=0.002):
    """Put the input's zero point at the bottom of its range, and most of its values just above, but for a few."""
    x, *rest = trial.inputs
    rng, low = seeded(x.shape, deviation), int(np.iinfo(x.dtype).min)
    small = (rng.normal(0, deviation, x.shape).clip(0, 255) + low).astype(x.dtype)
    large = (rng.integers(200, 256, x.shape) + low).astype(x.dtype)
    return trial.changed(input_zero_point=low).fed(np.where(rng.random(x.shape) < large_share, large, small), *rest)


def conv_bias(rng, dtype, outputs):
    if dtype == "int32":
        return rng.integers(-9000, 9000, outputs, np.int32)
    return None if dtype is None else tensor(rng, dtype, outputs)


def conv_residual(rng, dtype, shape):
    residual = tensor(rng, dtype, shape)
    # Mostly small, or the residual would be all that an int32 test sees.
    return residual >> rng.choice(np.array([0, 24, 24, 24], np.int32), shape) if dtype == "int32" else residual


def float_conv(shape, outputs, kernel, **arguments):
    rng = seeded(shape, outputs, kernel)
    weight = tensor(rng, "float32", (outputs, shape[-1] // arguments.get("groups", 1), *kernel))
    inputs = [tensor(rng, "float32", shape)]
    if arguments.get("add_residual"):
        inputs.append(tensor(rng, "float32", convolved_shape(shape, outputs, kernel, arguments)))
    return Trial("FloatConv", {"weight": weight, "bias": tensor(rng, "float32", outputs)} | arguments, tuple(inputs))


def gemm(rows, depth, columns, *, weight_dtype="float16", **arguments):
    rng = seeded(rows, depth, columns)
    weight = tensor(rng, weight_dtype, (columns, depth) if arguments.get("transposed") else (depth, columns))
    inputs = [tensor(rng, arguments.get("input_dtype", "float32"), (rows, depth))]
    if arguments.get("beta"):
        inputs.append(tensor(rng, "float32", (rows, columns)))
    return Trial("GemmF16", {"weight": weight, "bias": tensor(rng, "float32", columns)} | arguments, tuple(inputs))


def sequence_pool(mode, lengths, width, **arguments):
    offsets = np.cumsum([0, *lengths], dtype=np.int64)
    x = tensor(seeded(lengths, width), "float32", (offsets[-1], width))
    return Trial("SequencePool", {"mode": mode, **arguments}, (x, offsets))


def window_pool(kind, shape, kernel, **arguments):
    x = tensor(seeded(shape, kernel), arguments.get("input_dtype", "float32"), shape)
    return Trial(kind, {"kernel": kernel, **arguments}, (x,))


def one_of_each(batch):
    """A trial for each operator and kernel family. A batch of 24 is enough to be split between threads."""
    image, fused = (batch, 9, 10), {"pads": 1, "post_ops": ["sum", "relu"]}
    rescaled = {"input_scale": 0.3, "input_zero_point": 9, "output_scale": 0.7, "output_zero_point": 3}
    return {
        "dense": conv((*image, 21), 70, (3, 3), **fused),
        "pointwise": conv((*image, 64), 80, (1, 1), input_dtype="int8", bias_dtype="float32", output_dtype="float32"),
        "small_weights": with_small_weights(conv((*image, 44), 70, (3, 2), **fused)),
        "small_inputs": after_a_relu(conv((*image, 48), 70, (3, 2), **fused), 25),
        "stem": conv((batch, 21, 20, 3), 32, (7, 7), strides=2, pads=3, rounding="down"),
        "linear": conv((batch * 5, 300), 100, (), weight_dtype="uint8", weight_zero_point=119, output_dtype="int32"),
        "small_groups": conv((*image, 72), 72, (3, 3), groups=9, output_dtype="int8", **fused),
        "depthwise": conv((*image, 100), 100, (3, 3), groups=100, **fused),
        "gemm": gemm(batch * 3, 150, 75, weight_dtype="float32", alpha=0.3, beta=0.7, relu=True),
        "gemm_of_halves": gemm(batch * 3, 130, 70, input_dtype="float16", transposed=True),
        "float_conv": float_conv((*image, 5), 19, (3, 3), pads=1, add_residual=True, clamp=(-20.1, 30.3)),
        "float_depthwise": float_conv((*image, 37), 37, (3, 3), groups=37, pads=1),
        "sequence_pool": sequence_pool("sqrt", [3, 0, 70, 1, 111] * batch, 75, pad_value=0.1),
        "max_pool": window_pool("MaxPool", (*image, 70), [3, 3], pads=1),
        "byte_max_pool": window_pool("MaxPool", (*image, 130), [3, 2], input_dtype="int8", strides=2, ceil_mode=True),
        "average_pool": window_pool("AveragePool", (*image, 70), [3, 3], pads=1),
        "byte_average_pool": window_pool("AveragePool", (*image, 130), [-1, 3], input_dtype="uint8", **rescaled),
    }


SMALL, LARGE = one_of_each(2), one_of_each(24)
