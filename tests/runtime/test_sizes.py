"""Traced sizes: C must compute for any axes just what Python would, or refuse them."""

import itertools
import math
import operator
import random
import struct

import numpy as np
import pytest

from bytemill._native import ffi
from bytemill.binding.program import Program
from bytemill.binding.sizes import Trace, larger, plain, smaller, square_root, to_float16, to_float32
from bytemill.binding.templates import Options
from bytemill.graph.sizes.functions import slice_positions

BINARY = [operator.add, operator.sub, operator.mul, operator.mul, operator.floordiv, operator.mod, operator.truediv]
BINARY += [smaller, larger, min, max, operator.lt, operator.le, operator.eq, operator.ne, operator.ge, operator.gt]
UNARY = [operator.neg, abs, bool, math.floor, math.ceil, math.trunc, round, square_root, to_float32, to_float16]
CONSTANTS = [0, 1, 2, 3, -1, -7, 0.7, -0.5, 2.0, 1e-7, 1e-42, 1e30, 2**31, 2**53 + 1, 2**63 - 1, -(2**63), 2**70]
CONSTANTS += [math.inf, True]


def traced(function, *axes):
    """A program that reports `function(*axes)`, which is a list, and the trace behind it."""
    trace = Trace()
    results = function(*(trace.axis(index, size) for index, size in enumerate(axes)))
    program = Program.of(trace, [], results)
    trace.close()
    return program, trace


def bits_of(number):
    """As a program reports it."""
    return struct.unpack("q", struct.pack("d", number))[0] if isinstance(number, float) else int(number)


def random_formula(rng):
    steps = []
    for count in range(2, rng.randint(3, 10)):
        function = rng.choice(BINARY + UNARY)
        operands = [rng.randrange(count), rng.choice([rng.randrange(count), [rng.choice(CONSTANTS)]])]
        steps.append((function, rng.sample(operands, 2) if function in BINARY else operands[:1]))

    def formula(*values):
        values = list(values)
        for function, operands in steps:
            try:
                values.append(function(*(x[0] if isinstance(x, list) else values[x] for x in operands)))
            except (ArithmeticError, ValueError):
                values.append(-99)
        return [value for value in values if isinstance(value, float) or -(2**63) <= plain(value) < 2**63]

    return formula


def test_random_formulas_give_what_python_gives_wherever_their_guards_hold():
    rng, bound = random.Random(0), 0
    for seed in range(1500):
        formula = random_formula(rng)
        requests = [[rng.choice([0, 1, 2, 7, rng.randrange(70000), 2**40]) for _ in "ab"] for _ in range(6)]
        program, _ = traced(formula, *requests[0])
        assert program.bind(requests[0])
        for axes in requests:
            if binding := program.bind(axes):
                assert binding.reported == list(map(bits_of, formula(*axes))), (seed, axes)
                bound += axes != requests[0]
    assert bound > 3000


def test_a_branch_is_a_guard():
    program, trace = traced(lambda n: [(n + 1) // 2 if n > 1 else 1], 96)
    assert [program.bind([n]).reported for n in (2, 97)] == [[1], [49]]
    assert program.bind([1]) is None and not trace.pinned_at


def test_ordinary_arithmetic_keeps_its_formula():
    def formula(h, w):
        assert isinstance(h, int) and isinstance(h / 2, float)
        scaled = math.trunc(to_float32(to_float32(w) * to_float32(0.7)))
        return [math.prod((h, 3, w)), sum([h, w]), *divmod(h, 4), np.int64(5) * h, smaller(h, w), scaled]

    program, trace = traced(formula, 9, 100)
    assert not trace.pinned_at
    assert program.bind([330, 320]).reported == [316800, 650, 82, 2, 1650, 320, 224]


@pytest.mark.parametrize(
    "use",
    [
        int,
        float,
        hash,
        lambda n: len(range(n)),
        lambda n: len([0] * n),
        lambda n: len(str(n)),
        lambda n: len(f"{n:d}"),
        lambda n: list(range(20))[n],
        lambda n: n**2,
        lambda n: 1 << n,
        lambda n: n & 3,
        lambda n: n.bit_length(),
        lambda n: math.log2(n),
        lambda n: np.arange(n).sum(),
        lambda n: np.array([n, 1]).max(),
        lambda n: np.prod((n, 2)),
        lambda n: float(np.float32(0.7) * n),
        lambda n: (np.ones(2) * n).sum(),
        lambda n: ffi.new("int64_t[]", [n])[0],
    ],
)
def test_any_other_use_pins_the_size(use):
    program, trace = traced(lambda n: [use(n)], 9)
    assert program.bind([9]).reported == [bits_of(use(9))]
    assert program.bind([10]) is None and trace.pinned_at


def test_slice_positions_are_pythons():
    bounds = [-(2**63), *range(-6, 7), 2**63 - 1]
    for size, start, stop, step in itertools.product(range(5), bounds, bounds, [1, 2, 3, -1, -2, 2**63 - 1, -(2**63)]):
        first, count = slice_positions(size, start, stop, step)
        assert [first + index * step for index in range(count)] == list(range(size)[start:stop:step])


def test_a_size_that_outlives_its_trace_is_a_constant():
    kept = []
    traced(lambda n: kept.append(n * 2) or [], 4)
    program, _ = traced(lambda n: [kept[0] + n, n * kept[0], kept[0] + 1], 5)
    assert program.bind([7]).reported == [15, 56, 9]


def test_a_size_must_fit_the_field_that_it_fills():
    def fill(n):
        Options("copy", {"pieces": [{"rank": n}], "count": 1})
        return []

    program, _ = traced(fill, 2)
    assert program.bind([2**31 - 1]) and not program.bind([2**31])
    with pytest.raises(OverflowError):
        traced(fill, 2**31)
