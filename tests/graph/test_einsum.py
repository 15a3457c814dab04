"""Einsum, and the matrix products of types other than float32, against NumPy."""

import random

import numpy as np
import pytest

import bytemill
from tests.graph.onnx_files import actions, load, model_of, normal
from tests.vision.checks import Live, assert_rows_are_alone, check, node_model


def drawn(seed):
    """An equation with repeated, summed, broadcast and unnamed axes, and operands for it."""
    draw = random.Random(seed)
    sizes = {label: draw.choice([1, 2, 3, 5]) for label in "abcDE"}
    terms, operands, dtype = [], [], draw.choice([np.float32] * 3 + [np.float64, np.int32, np.int64])
    has_ellipsis = draw.random() < 0.3
    for index in range(draw.choice([1, 2, 2, 2, 3])):
        labels = draw.choices(list(sizes), k=draw.randint(0, 3))
        own = {label: draw.choice([size] * 7 + [1]) for label, size in sizes.items()}
        shape, at = [own[label] for label in labels], draw.randint(0, len(labels))
        if has_ellipsis:
            labels[at:at], shape[at:at] = ["..."], draw.choice([[], [4], [2, 1], [2, 4]])
        terms.append("".join(labels))
        operands.append(normal(*shape, seed=index, scale=3).astype(dtype))
    used = sorted(set("".join(terms)) - {"."})
    result = "->" + "..." * has_ellipsis + "".join(draw.sample(used, draw.randint(0, len(used))))
    return " , ".join(terms) + draw.choice([result] * 3 + [""]), operands, draw


@pytest.mark.parametrize("fifty", range(4))
def test_random_equations(fifty):
    for seed in range(50 * fifty, 50 * fifty + 50):
        equation, operands, draw = drawn(seed)
        inputs = [x if draw.random() < 0.3 else Live(x, free=draw.random() < 0.5) for x in operands]
        model, feeds = node_model("Einsum", *inputs, equation=equation)
        check(model, feeds, [np.asarray(np.einsum(equation, *operands))], everywhere=seed % 10 == 0)


@pytest.mark.parametrize(("equation", "steps"), [("bsd,dhk->bshk", 1), ("dhk,bsd->bshk", 1), ("bsd,dhk->bhsk", 2)])
def test_a_product_with_weights_is_one_layer_and_requests_can_merge(equation, steps):
    operands = "x, w" if equation.startswith("b") else "w, x"
    text = f'(float[B,S,8] x) => (float[] y) {{ y = Einsum<equation="{equation}">({operands}) }}'
    model, feeds = model_of(text, w=normal(8, 3, 4)), {"x": normal(2, 5, 8)}
    assert len(actions(load(model), feeds)) == steps
    assert_rows_are_alone(model, feeds)


@pytest.mark.parametrize(
    "equation", ["ab", "ab,bc,cd", "a,bc", "abc,bc", "ab,bc->aa", "ab,bc->z", "a1,bc", "aa,bc", "ab,ab"]
)
def test_bad_equations_are_refused(equation):
    with pytest.raises(bytemill.UnsupportedModel, match="Einsum"):
        load(node_model("Einsum", Live(normal(2, 3)), normal(3, 4), equation=equation)[0])


def test_a_request_whose_axes_differ_is_refused():
    model, feeds = node_model("Einsum", Live(normal(2, 3), True), Live(normal(3, 2), True), equation="ab,ab->")
    with pytest.raises(bytemill.InvalidArgument, match=r"2 and 3|3 and 2"):
        load(model).run(feeds)


@pytest.mark.parametrize("dtype", [np.float64, np.int32, np.int64, np.uint32])
@pytest.mark.parametrize(
    ("left", "right"), [((3,), (3,)), ((2, 4, 3), (3,)), ((3,), (2, 3, 5)), ((2, 1, 4, 3), (6, 3, 5))]
)
def test_matrix_products_of_other_types(dtype, left, right):
    a, b = (np.abs(normal(*shape, scale=9)).astype(dtype) for shape in (left, right))
    check(*node_model("MatMul", Live(a, free=True), Live(b)), [np.asarray(a @ b)], tolerance=1e-14)
