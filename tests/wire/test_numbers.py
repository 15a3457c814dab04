"""The native reader of JSON numbers, against Python's own parser."""

import json
import random
from decimal import Decimal

import numpy as np
import pytest

from bytemill.errors import InvalidArgument
from bytemill.wire import DTYPES
from bytemill.wire.json_data import read_list, read_text

FLOATS = [dtype for dtype in DTYPES.values() if dtype.kind == "f"]
INTEGERS = [dtype for dtype in DTYPES.values() if dtype.kind in "iu"]


def read(texts, dtype, non_finite=False):
    body = f"[{','.join(texts)}]".encode()
    return read_text(body, 0, len(body), np.dtype(dtype), (len(texts),), non_finite)


def check_floats(texts, dtype):
    with np.errstate(over="ignore"):
        expected = np.array([float(json.loads(text)) for text in texts]).astype(dtype)
    fits = np.isfinite(expected)
    assert (
        read([text for text, kept in zip(texts, fits, strict=True) if kept], dtype).tobytes()
        == expected[fits].tobytes()
    )


@pytest.mark.parametrize("dtype", FLOATS)
def test_floats_of_any_length_and_size_round_as_pythons_do(dtype):
    rng, texts = random.Random(0), []
    for _ in range(20000):
        whole = rng.choice(["0", str(rng.randrange(10 ** rng.randint(1, 21)))])
        fraction = rng.choice(["", "." + "0" * rng.randint(0, 9) + str(rng.randrange(10 ** rng.randint(1, 22)))])
        exponent = rng.choice(
            ["", "", f"e{rng.randint(-30, 30)}", f"E+0{rng.randint(0, 9)}", f"e{rng.randint(-350, 310)}"]
        )
        texts.append(rng.choice(["", "-"]) + whole + fraction + exponent)
    check_floats(texts, dtype)


@pytest.mark.parametrize("dtype", FLOATS)
def test_floats_at_and_beside_a_tie(dtype):
    rng = np.random.default_rng(0)
    low = (
        rng.uniform(1, 2, 2000) * 2.0 ** rng.integers(*((-26, 15) if dtype.itemsize == 2 else (-150, 70)), 2000)
    ).astype(dtype)
    ties = [(Decimal(float(a)) + Decimal(float(b))) / 2 for a, b in zip(low, np.nextafter(low, np.inf), strict=True)]
    check_floats([f"{tie:.{digits}e}" for tie in ties for digits in (15, 16, 17, 18, 19, 27)], dtype)


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("spelling", ["{}", "{}.0", "{}.000000000000000000000000", "{}e0", "{}00E-2", "{:.18e}"])
def test_integers_in_any_spelling(dtype, spelling):
    limits = np.iinfo(dtype)
    low, high = (limits.min, limits.max) if spelling == "{}" else (max(limits.min, -(2**53)), min(limits.max, 2**53))
    values = [
        value for value in (low, high, 1, *np.random.default_rng(0).integers(low, high, 50, dtype).tolist()) if value
    ]
    assert read([spelling.format(value) for value in values], dtype).tolist() == values
    for outside in (low - 2, high + 2, limits.min - 1, limits.max + 1, 2**64 + 1, 10**30):
        with pytest.raises(InvalidArgument, match="must hold integers from"):
            read([spelling.format(outside)], dtype)


@pytest.mark.parametrize("datatype", DTYPES)
def test_any_short_text_is_read_or_refused_as_python_would(datatype):
    rng = random.Random(datatype)
    pieces = [*"0019-+.eE \n", "true", "false", "null", "NaN", "Infinity", "12345678", "é", "\0", "x"]
    for _ in range(1500):
        text = "".join(rng.choices(pieces, k=rng.randint(1, 4)))
        try:
            expected = read_list(json.loads(f"[{text},{text}]"), DTYPES[datatype], (2,))
        except ValueError:
            with pytest.raises(InvalidArgument):
                read([text, text], DTYPES[datatype])
        else:
            assert read([text, text], DTYPES[datatype]).tobytes() == expected.tobytes(), text


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_reply_may_hold_floats_that_are_not_finite(dtype):
    values = read(["NaN", "Infinity", "-Infinity", "-0.0"], dtype, non_finite=True)
    assert values.tobytes() == np.array([np.nan, np.inf, -np.inf, -0.0], dtype).tobytes()
