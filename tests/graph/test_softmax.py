"""Softmax and LogSoftmax at every width that the kernel treats differently, against float64."""

import numpy as np
import pytest

from tests.graph.onnx_files import load, model_of, normal, run_everywhere

WIDTHS = [*range(1, 19), 31, 32, 33, 63, 64, 65, 83, 1000]


def both(shapes):
    """One model for all widths, since loading takes longer than running."""
    inputs = ", ".join(f"float[N,{width}] x{width}" for width in shapes)
    outputs = ", ".join(f"float[] p{width}, float[] l{width}" for width in shapes)
    nodes = " ".join(f"p{width} = Softmax(x{width})  l{width} = LogSoftmax(x{width})" for width in shapes)
    return model_of(f"({inputs}) => ({outputs}) {{ {nodes} }}")


@np.errstate(all="ignore")
def expected(x):
    gaps = x.astype(np.float64) - x.max(1, keepdims=True)
    rest = np.exp(np.sort(gaps, 1)[:, :-1]).sum(1, keepdims=True) + 0 * gaps.max(1, keepdims=True)
    return np.exp(gaps) / (1 + rest), gaps - np.log1p(rest)


def rows_of(width):
    x = normal(21, width, scale=4)
    x[0], x[1, -1], x[2, 0], x[3, 0], x[4] = 0, 40, np.nan, -np.inf, -np.inf
    x[5] += 1e6
    x[6, [0, -1]] = 20
    x[7, 0], x[8, -1], x[9, [0, -1]] = np.inf, np.inf, np.inf
    return x


def test_every_width():
    feeds = {f"x{width}": rows_of(width) for width in WIDTHS}
    outputs = run_everywhere(both(WIDTHS), feeds)
    for width in WIDTHS:
        for name, wanted in zip("pl", expected(feeds[f"x{width}"]), strict=True):
            np.testing.assert_allclose(outputs[f"{name}{width}"], wanted, rtol=1e-5, atol=1e-37, err_msg=str(width))


@pytest.mark.parametrize("rows", [0, 1, 2, 7])
def test_a_row_has_the_same_bits_wherever_it_lies(rows):
    model, feeds = load(both(WIDTHS)), {f"x{width}": rows_of(width) for width in WIDTHS}
    together, alone = model.run(feeds), model.run({name: x[21 - rows :] for name, x in feeds.items()})
    for name, y in alone.items():
        np.testing.assert_array_equal(y, together[name][21 - rows :], strict=True)
