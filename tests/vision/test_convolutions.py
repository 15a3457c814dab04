"""ConvTranspose, Conv with weights that are data, DeformConv and Col2Im."""

import random

import numpy as np
import pytest

import bytemill
from tests.graph.onnx_files import actions, assert_agrees, ints, load, model_of, normal
from tests.vision.checks import Live, assert_rows_are_alone, by_reference, check, node_model


def scattered(x, weights, bias, groups, strides, dilations, befores, sizes):
    """A transposed convolution by its definition, in float64."""
    kernel, (channels, filters) = weights.shape[2:], weights.shape[:2]
    y = np.zeros((len(x), groups, filters, *sizes))
    x, weights = (
        x.reshape(len(x), groups, -1, *x.shape[2:]),
        weights.reshape(groups, channels // groups, filters, *kernel),
    )
    for pixel in np.ndindex(x.shape[3:]):
        for tap in np.ndindex(kernel):
            at = np.multiply(pixel, strides) + np.multiply(tap, dilations) - befores
            if (at >= 0).all() and (at < sizes).all():
                y[(..., *at)] += np.einsum("ngc,gcf->ngf", x[(..., *pixel)], weights[(..., *tap)], dtype=float)
    return (y.reshape(len(x), -1, *sizes) + bias.reshape(-1, *[1] * len(sizes))).astype(np.float32)


@pytest.mark.parametrize("seed", range(120))
def test_conv_transpose(seed):
    draw = random.Random(seed)
    rank, groups = draw.choice([1, 1, 2, 2, 3]), draw.choice([1, 1, 2, 5])

    def each(*choices):
        return np.array([draw.choice(choices[: 3 if rank == 3 else None]) for _ in range(rank)])

    sizes, kernel, strides, dilations = each(1, 2, 3, 6), each(1, 2, 3, 4, 7), each(1, 2, 3, 2, 4), each(1, 1, 2, 1, 3)
    extras = each(0, 1, 2) % strides
    whole = (sizes - 1) * strides + (kernel - 1) * dilations + 1 + extras
    options = {"strides": strides, "dilations": dilations, "output_padding": extras}
    form = draw.choice(["pads", "pads", "output_shape", "SAME_UPPER", "SAME_LOWER"])
    if form == "pads":
        befores = each(0, 1, 2, 5) % whole
        afters = each(0, 1, 2, 5) % (whole - befores)
        options["pads"], outputs = np.concatenate([befores, afters]), whole - befores - afters
    else:
        outputs = np.maximum(whole - each(0, 1, 2, 3, -1), 1) if form == "output_shape" else sizes * strides
        befores = (np.maximum(whole - outputs, 0) + (form != "SAME_UPPER")) // 2
        options |= {"output_shape": outputs} if form == "output_shape" else {}
    options = {name: value.tolist() for name, value in options.items()} | ({"auto_pad": form} if "SAME" in form else {})
    x = normal(2, groups * draw.choice([1, 3]), *sizes)
    weights = normal(x.shape[1], draw.choice([1, 2, 9]), *kernel, seed=1)
    bias = normal(groups * weights.shape[1], seed=2)
    operands = Live(x, free=seed % 2), weights if seed % 5 else Live(weights), bias if seed % 7 else Live(bias)
    expected = scattered(x, weights, bias, groups, strides, dilations, befores, outputs)
    check(*node_model("ConvTranspose", *operands, group=groups, **options), [expected], everywhere=seed % 5 == 0)


@pytest.mark.parametrize(("kernel", "pad", "layers"), [(2, 0, 1), (4, 1, 1), (3, 1, 4)])
def test_what_follows_a_conv_transpose_joins_its_layers(kernel, pad, layers):
    text = f"""(float[N,8,H,W] x) => (float[] y) {{
        t = ConvTranspose<strides=[2,2], pads={[pad] * 4}>(x, w)
        n = BatchNormalization(t, gain, shift, shift, spread)  r = Relu(n)  y = Conv(r, last)
    }}"""
    weights = {
        "w": normal(8, 5, kernel, kernel),
        "gain": normal(5),
        "shift": normal(5, seed=1),
        "last": normal(1, 5, 1, 1),
    }
    model = model_of(text, spread=np.ones(5, np.float32), **weights)
    loaded = assert_agrees(model, *({"x": normal(2, 8, *size)} for size in [(5, 6), (1, 1), (9, 2)]))
    first, *convs, interleave, _ = actions(loaded, {"x": normal(2, 8, 5, 6)})
    assert (first, len(convs), interleave) == ("transpose", layers, "interleave")
    assert all(action.endswith("+ clamp") for action in convs)
    assert_rows_are_alone(model, {"x": normal(3, 8, 5, 6)})


@pytest.mark.parametrize("seed", range(30))
def test_conv_with_weights_that_are_data(seed):
    draw = random.Random(seed)
    rank, groups, per_group = draw.randint(1, 3), draw.choice([1, 1, 3]), draw.choice([1, 4])

    def each(*choices):
        return [draw.choice(choices) for _ in range(rank)]

    x, weights = (
        normal(2, groups * per_group, *each(5, 6, 9)),
        normal(groups * draw.choice([1, 5]), per_group, *each(1, 2, 3)),
    )
    options = (
        {"auto_pad": "SAME_LOWER"} if seed % 4 == 0 else {"pads": each(0, 1) + each(0, 2), "dilations": each(1, 2)}
    )
    operands = Live(x, free=seed % 2), Live(weights) if seed % 6 else weights, Live(normal(len(weights)))
    check(*node_model("Conv", *operands, group=groups, strides=each(1, 2), **options), everywhere=seed % 5 == 0)


@pytest.mark.parametrize("seed", range(8))
def test_deform_conv(seed):
    groups, offset_groups, stride = 1 + seed % 2, 1 + seed // 2 % 2, 1 + seed // 4
    x, weights, positions = normal(2, 4, 5, 4), normal(6, 4 // groups, 2, 3), ((5 + 1 - 3) // stride + 1, 4)
    offsets, mask = normal(2, offset_groups * 12, *positions, scale=2), normal(2, offset_groups * 6, *positions)
    operands = [Live(x, free=seed % 3), weights if seed % 4 else Live(weights), Live(offsets), normal(6)]
    options = {"pads": [1, 1, 0, 1], "dilations": [2, 1], "strides": [stride, 1], "offset_group": offset_groups}
    check(*node_model("DeformConv", *operands, *[Live(mask)][: seed % 3], group=groups, **options))


def test_deform_conv_without_offsets_is_conv_in_three_dimensions():
    x, weights = normal(1, 2, 4, 5, 3), normal(3, 2, 2, 2, 2)
    expected = by_reference(*node_model("Conv", Live(x), weights))
    check(*node_model("DeformConv", Live(x), weights, np.zeros((1, 24, 3, 4, 2), np.float32)), expected)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_col2im(rank):
    options = {"pads": [1] * rank + [2] * rank, "strides": [2] * rank, "dilations": [2] + [1] * (rank - 1)}
    columns = normal(2, 3 * 3**rank, 3 * 4 ** (rank - 1))
    check(
        *node_model("Col2Im", Live(columns, free=True), ints(*[7] * rank), ints(*[3] * rank), **options), by_reference
    )


@pytest.mark.parametrize(
    ("op_type", "inputs", "options", "words"),
    [
        ("ConvTranspose", [normal(3, 2, 2, 2)], {}, "do not fit 2 channels"),
        ("ConvTranspose", [normal(2, 2, 2, 2), normal(3)], {}, "the bias is"),
        ("ConvTranspose", [normal(2, 2, 2, 2)], {"pads": [3, 0, 3, 0]}, "leave nothing"),
        ("ConvTranspose", [normal(2, 2, 2, 2)], {"output_padding": [-1, 0]}, "output_padding"),
        ("ConvTranspose", [normal(2, 2, 2, 2)], {"output_shape": [9]}, "output_shape"),
        ("Conv", [Live(normal(2, 3, 2, 2))], {}, "the weights take 3"),
        ("Conv", [Live(normal(2, 2, 2, 2), free=True)], {}, "kernel must not depend"),
        ("DeformConv", [normal(2, 2, 2, 2), Live(normal(1, 8, 4, 4))], {}, r"must be \[1, 8, 3, 3\]"),
    ],
)
def test_refusals(op_type, inputs, options, words):
    with pytest.raises(bytemill.UnsupportedModel, match=words):
        load(node_model(op_type, Live(normal(1, 2, 4, 4)), *inputs, **options)[0])
