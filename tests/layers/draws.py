"""Trials in which every size and every argument is drawn at random from a seed."""

import numpy as np

from bytemill.binding.window import MAX_COUNT

from . import trials
from .reference.windows import slide
from .values import extremes, pick, seeded, tensor, with_edge_floats, zero_point

BYTE_TYPES = ("uint8", "int8")
ALL_TYPES = (*BYTE_TYPES, "int32", "float32")
POST_OPS = ([], ["relu"], ["sum"], ["relu", "sum"], ["sum", "relu"], ["relu", "sum", "relu"])
SEQUENCE_MODES = ("sum", "average", "sqrt", "max", "first", "last")


def between(rng, low, high):
    return int(rng.integers(low, high, endpoint=True))


def coin(rng):
    return bool(rng.integers(2))


def near_a_tile(rng):
    return pick(rng, between(rng, 1, 12), between(rng, 1, 140), pick(rng, 8, 16, 32, 64, 128) + between(rng, -1, 1))


def bounds(rng, size):
    low, high = sorted(rng.normal(0, size, 2).tolist())
    return pick(rng, (low, high), (-np.inf, high), (low, np.inf), (0.0, abs(high)))


def window(rng, rank):
    """Return spatial sizes, a kernel that fits them, and the layer's strides, pads and dilations."""
    longest_kernel, longest_run = {0: (0, 0), 1: (9, 40), 2: (5, 14), 3: (3, 5)}[rank]
    if rng.random() < 0.1:  # enough work to be split between threads
        longest_run *= {1: 10, 2: 3}.get(rank, 2)
    kernel = [between(rng, 1, longest_kernel) for _ in range(rank)]
    strides, dilations = ([pick(rng, 1, 1, 1, 2, 2, 3) for _ in range(rank)] for _ in range(2))
    pads = [pick(rng, 0, 0, 1, 1, 2, 4) for _ in range(2 * rank)]
    if coin(rng):  # the shapes that networks have, and so the ones with kernels of their own
        size = pick(rng, 1, 3, 3, 3, 5, 7) if rank < 3 else 3
        kernel, strides, dilations = [size] * rank, [pick(rng, 1, 1, 2)] * rank, [1] * rank
        pads = pick(rng, pads, [size // 2] * 2 * rank, [0] * 2 * rank)
    least = [max(1, (kernel[i] - 1) * dilations[i] + 1 - pads[i] - pads[rank + i]) for i in range(rank)]
    sizes = [size + between(rng, 0, longest_run) for size in least]
    return sizes, kernel, {"strides": strides, "pads": pads, "dilations": dilations}


def far_window(rng, rank):
    """Like `window`, with strides, dilations and pads up to the largest allowed, and still some taps on the input."""
    square = pick(rng, None, 3, 3, 5) if rank < 3 else None
    axes = [far_axis(rng, square or between(rng, 1, 4)) for _ in range(rank)]
    sizes, kernel, strides, dilations, before, after = ([axis[i] for axis in axes] for i in range(6))
    return sizes, kernel, {"strides": strides, "pads": before + after, "dilations": dilations}


def far_axis(rng, kernel):
    while True:
        far = [2**16, 2**26, 2**29 + 1, 2**30, MAX_COUNT, between(rng, 5, MAX_COUNT // 4)]
        stride, dilation = (pick(rng, 1, 1, 2, pick(rng, *far), pick(rng, *far)) for _ in range(2))
        size, outputs = between(rng, 1, 7), between(rng, 1, 7)
        before = between(rng, 0, kernel - 1) * dilation + between(rng, 0, outputs - 1) * stride
        after = max(0, (outputs - 1) * stride + (kernel - 1) * dilation + 1 - before - size)
        if max(before, after) <= MAX_COUNT:
            return size, kernel, stride, dilation, before, after


def grouping(rng):
    """Return the groups, and the input and output channels of each."""
    small = pick(rng, 2, 4, 4, 8, 8, 16, 16, 32)
    return pick(
        rng,
        (1, near_a_tile(rng), near_a_tile(rng)),
        (1, between(rng, 1, 4), near_a_tile(rng)),
        (between(rng, 2, 160 // small), small, small),
        (between(rng, 2, 7), between(rng, 1, 34), between(rng, 1, 34)),
        (near_a_tile(rng), 1, 1),
        (between(rng, 1, 40), 1, between(rng, 2, 9)),
    )


def convolution_sizes(rng, window):
    groups, depth, width = grouping(rng)
    sizes, kernel, arguments = window(rng, pick(rng, 0, 1, 1, 2, 2, 2, 2, 3))
    batch = pick(rng, 1, 1, 2, 3) if sizes else between(rng, 1, 30)
    return (batch, *sizes, groups * depth), groups * width, kernel, arguments | {"groups": groups}


def weight_arguments(rng, outputs):
    dtype = pick(rng, "int8", "int8", "uint8")
    symmetric = 0 if dtype == "int8" else 128
    return {
        "weight_dtype": dtype,
        "weight_layout": pick(rng, "oihw", "ohwi", "ghwio"),
        "weight_zero_point": pick(rng, symmetric, symmetric, zero_point(rng, dtype), tensor(rng, dtype, outputs)),
        "bias_dtype": pick(rng, None, "int32", *ALL_TYPES),
    }


def epilogue_arguments(rng):
    dtype = pick(rng, *ALL_TYPES)
    arguments = {"output_dtype": dtype, "rounding": pick(rng, "nearest", "down"), "post_ops": pick(rng, [], *POST_OPS)}
    if coin(rng):
        arguments["output_zero_point"] = zero_point(rng, dtype)
    if rng.random() < 0.3:
        arguments["weight_scale"] = rng.uniform(0.002, 0.02)
    if rng.random() < 0.2:
        arguments["clamp"] = bounds(rng, 60)
    if "sum" in arguments["post_ops"] and coin(rng):
        residual_dtype = pick(rng, *ALL_TYPES)
        arguments |= {
            "residual_dtype": residual_dtype,
            "residual_scale": rng.normal(0, 0.2),
            "residual_zero_point": zero_point(rng, residual_dtype),
            "clamp_before_sum": pick(rng, None, bounds(rng, 60)),
        }
    return arguments


def conv(seed, window=window):
    rng = seeded("conv", seed)
    shape, outputs, kernel, arguments = convolution_sizes(rng, window)
    arguments |= weight_arguments(rng, outputs) | epilogue_arguments(rng) | {"input_dtype": pick(rng, *BYTE_TYPES)}
    if coin(rng):
        arguments["input_zero_point"] = zero_point(rng, arguments["input_dtype"])
    return trials.conv(shape, outputs, kernel, fill=pick(rng, tensor, tensor, tensor, extremes), **arguments)


def conv_of_small_weights(seed, window=window):
    rng = seeded("small", seed)
    trial = trials.with_small_weights(conv(seed, window), pick(rng, 0, 0.0005, 0.001))
    middle = 0 if trial.arguments["weight"].dtype == np.int8 else 128
    return trial.changed(weight_zero_point=middle + pick(rng, 0, 0, 0, -1, 2))


def conv_of_small_inputs(seed, window=window):
    rng = seeded("small inputs", seed)
    (*sizes, _), _, kernel, arguments = convolution_sizes(rng, window)
    groups = pick(rng, 1, 1, 1, 2, 3)
    channels = groups * pick(rng, 4 * between(rng, 8, 30), 32, 64, 96)
    arguments |= epilogue_arguments(rng) | {"groups": groups, "input_dtype": pick(rng, *BYTE_TYPES)}
    trial = trials.conv(
        (*sizes, channels), groups * between(rng, 17, 90), kernel, fill=pick(rng, tensor, extremes), **arguments
    )
    trial = trials.with_small_weights(trial, 0) if rng.random() < 0.2 else trial
    return trials.after_a_relu(trial, pick(rng, 4, 15, 30, 60, 300), pick(rng, 0, 0.002, 0.02))


def sometimes_with_edge_floats(rng, trial):
    share = pick(rng, 0, 0, 0.002, 0.1)
    return trial.fed(*(with_edge_floats(rng, x, share) if x.dtype.kind == "f" else x for x in trial.inputs))


def float_conv(seed, window=window):
    rng = seeded("float_conv", seed)
    shape, outputs, kernel, arguments = convolution_sizes(rng, window)
    arguments |= {"add_residual": coin(rng), "clamp": pick(rng, None, bounds(rng, 30))}
    trial = trials.float_conv(shape, outputs, kernel, **arguments)
    return sometimes_with_edge_floats(rng, trial if coin(rng) else trial.changed(bias=None))


def gemm(seed):
    rng = seeded("gemm", seed)
    trial = trials.gemm(
        pick(rng, between(rng, 1, 16), between(rng, 1, 70)),
        near_a_tile(rng),
        near_a_tile(rng),
        weight_dtype=pick(rng, "float16", "float32"),
        input_dtype=pick(rng, "float16", "float32"),
        alpha=pick(rng, 1.0, rng.normal(), 1e-5),
        beta=pick(rng, 0.0, 1.0, rng.normal()),
        transposed=coin(rng),
        relu=coin(rng),
    )
    return sometimes_with_edge_floats(rng, trial if coin(rng) else trial.changed(bias=None))


def sequence_pool(seed):
    rng = seeded("sequence_pool", seed)
    lengths = rng.integers(0, pick(rng, 3, 10, 80), between(rng, 1, 30)).tolist()
    pad_value = pick(rng, 0.0, -0.0, rng.normal())
    trial = trials.sequence_pool(pick(rng, *SEQUENCE_MODES), lengths, near_a_tile(rng), pad_value=pad_value)
    return sometimes_with_edge_floats(rng, trial)


def pool_window(rng, window, dilated):
    """Like `window`, with `ceil_mode`, whole axes, and an input element in every window."""
    while True:
        rank = between(rng, 1, 3)
        sizes, kernel, arguments = window(rng, rank)
        arguments["ceil_mode"] = coin(rng)
        for axis in np.flatnonzero(rng.random(rank) < 0.15):
            kernel[axis], arguments["dilations"][axis] = -1, 1
            arguments["pads"][axis] = arguments["pads"][rank + axis] = 0
        if not dilated:
            del arguments["dilations"]
        if all(axis.in_input.any(axis=0).all() for axis in slide(sizes, kernel, **arguments)):
            return (between(rng, 1, 3), *sizes, near_a_tile(rng)), kernel, arguments


def max_pool(seed, window=window):
    rng = seeded("max_pool", seed)
    shape, kernel, arguments = pool_window(rng, window, dilated=True)
    trial = trials.window_pool("MaxPool", shape, kernel, input_dtype=pick(rng, "float32", *BYTE_TYPES), **arguments)
    return sometimes_with_edge_floats(rng, trial)


def average_pool(seed):
    rng = seeded("average_pool", seed)
    shape, kernel, arguments = pool_window(rng, window, dilated=False)
    dtype = pick(rng, "float32", *BYTE_TYPES)
    if dtype != "float32":
        arguments |= {"input_zero_point": zero_point(rng, dtype), "output_zero_point": zero_point(rng, dtype)}
        arguments |= pick(rng, {}, {"input_scale": rng.uniform(0.01, 0.1), "output_scale": rng.uniform(0.01, 0.1)})
    trial = trials.window_pool(
        "AveragePool", shape, kernel, input_dtype=dtype, count_include_pad=coin(rng), **arguments
    )
    return sometimes_with_edge_floats(rng, trial)
