"""Seeded tensors that use the whole range of their type."""

import zlib

import numpy as np

FLOAT32 = np.finfo(np.float32)
EDGE_FLOATS = np.array(
    [0.0, FLOAT32.smallest_subnormal, 1e-40, FLOAT32.tiny, 1e-30, 0.5, 1.0, 1.5, 2.0**31, 1e30, FLOAT32.max], np.float32
)


def seeded(*key):
    """A generator that depends on the key alone, so that any test can be rerun by itself."""
    return np.random.default_rng(zlib.crc32(repr(key).encode()))


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def tensor(rng, dtype, shape):
    """Integers over the type's range, or floats whose sizes differ so much that the order of a sum shows."""
    if np.dtype(dtype).kind == "f":
        return np.ldexp(rng.standard_normal(shape), rng.integers(-4, 4, shape)).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def extremes(rng, dtype, shape):
    """Only the two ends of an integer type."""
    return rng.choice(np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype), shape)


def zero_point(rng, dtype):
    if dtype == "float32":
        return 0
    return int(pick(rng, extremes, tensor, tensor)(rng, "int8" if dtype == "int32" else dtype, ()))


def with_edge_floats(rng, array, share=0.1):
    """A copy in which some values are NaN, infinite, huge, subnormal or a zero of either sign."""
    edges = np.concatenate([EDGE_FLOATS, -EDGE_FLOATS, [np.nan, -np.nan, np.inf, -np.inf]])
    with np.errstate(over="ignore"):
        return np.where(rng.random(array.shape) < share, rng.choice(edges, array.shape), array).astype(array.dtype)


def signed_zeros(rng, shape):
    return rng.choice(np.array([0.0, -0.0, -0.0, -0.0], np.float32), shape)
