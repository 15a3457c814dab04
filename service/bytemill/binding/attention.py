"""The plan for attention."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from bytemill.binding.matrices import Matrices
from bytemill.binding.names import NULL, code
from bytemill.binding.packed import PackedWeights, ProductShape, Weights
from bytemill.binding.plan import Plan
from bytemill.binding.products import pack_product
from bytemill.binding.window import Window
from bytemill.tensors import Array, Shape


@dataclass(frozen=True)
class Scoring:
    """How queries score keys, as in `bm_attention_options`."""

    scale: float
    look_back: int | None
    look_ahead: int | None
    fill: float | None
    zero_for_nan: bool
    precision: Literal["float32", "int16"]


def pack_positions(vectors: Array, precision: Literal["float32", "int16"]) -> PackedWeights:
    """`vectors` is [2, 2 * radius + 1, heads, head size], by key - query: those for queries, and those for keys."""
    _, distances, heads, size = vectors.shape
    tables = np.zeros((heads, 2, distances + -distances % code("widest_tile"), size), np.float32)
    tables[:, 0, :distances], tables[:, 1, :distances] = vectors[0].swapaxes(0, 1), vectors[1, ::-1].swapaxes(0, 1)
    weights = Weights(tables.reshape(-1, size))
    return pack_product(weights, None, ProductShape.of(weights.shape, Window()), precision)


def plan_attention(
    operands: Sequence[Matrices],
    y: Matrices,
    shape: Shape,
    scoring: Scoring,
    *,
    distances: Shape | None,
    sequences: int | None,
    rotary_positions: int,
    positions: PackedWeights | None = None,
    position_radius: int = 0,
    prefix: Shape | None = None,
) -> Plan:
    """`operands` are the queries, the keys, the values and perhaps a bias. `y` lies within an output of `shape`.

    `distances` is the shape of a bias by distance, and `sequences` is given if there are offsets. So is the
    shape of any `prefix`.
    """
    keys, bias_kind = operands[1], "bias_matrix" if len(operands) > 3 else "no_bias"
    if distances:
        heads, width = distances
        by_head = Matrices([(y.count // heads, 0), (heads, width)], 0, 1, width, 0, 1)
        operands, bias_kind = [*operands, by_head], "bias_by_distance"
    prefix_rows, prefix_width = prefix or (0, 0)
    options = {
        "count": y.count,
        "queries": y.rows,
        "keys": keys.rows,
        "head_size": keys.columns,
        "value_size": y.columns,
        **{name: operand.fields() for name, operand in zip(("q", "k", "v", "bias"), operands, strict=False)},
        "y": y.fields(),
        "has_offsets": sequences is not None,
        "sequences": 0 if sequences is None else sequences,
        "has_prefix": prefix is not None,
        "prefix_rows": prefix_rows,
        "prefix_width": prefix_width,
        "look_back": y.rows + prefix_rows if scoring.look_back is None else scoring.look_back,
        "look_ahead": keys.rows if scoring.look_ahead is None else scoring.look_ahead,
        "scale": scoring.scale,
        "bias_kind": bias_kind,
        "bias_radius": distances[1] // 2 if distances else 0,
        "has_fill": scoring.fill is not None,
        "fill": scoring.fill or 0.0,
        "rotary_positions": rotary_positions,
        "position_vectors": positions.pointer if positions else NULL,
        "position_radius": position_radius,
        "zero_for_nan": scoring.zero_for_nan,
        "format": scoring.precision,
    }
    return Plan("attention", options, shape, np.dtype(np.float32))
