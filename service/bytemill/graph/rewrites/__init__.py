"""The rewrites, one kind in each file, and the phases in which they run."""

from collections.abc import Callable

import numpy as np

from bytemill.graph.ir.nodes import Graph
from bytemill.graph.rewrites.activations import fuse_activation
from bytemill.graph.rewrites.affine import fuse_scale_and_shift
from bytemill.graph.rewrites.attention import fuse_attention
from bytemill.graph.rewrites.bags import gather_before_dequantizing, use_bags
from bytemill.graph.rewrites.channels_last import sink_transposes
from bytemill.graph.rewrites.clamps import fuse_clamp, fuse_dequantized_relu, fuse_quantized_clamp
from bytemill.graph.rewrites.constants import fold_dequantize
from bytemill.graph.rewrites.driver import rewrite
from bytemill.graph.rewrites.dynamic_dense import (
    fuse_affine_into_dynamic_dense,
    fuse_dynamic_quantization,
    fuse_into_dynamic_dense,
)
from bytemill.graph.rewrites.elementwise import fuse_elementwise
from bytemill.graph.rewrites.half_tables import gather_halves
from bytemill.graph.rewrites.indexing import gather_in_place
from bytemill.graph.rewrites.int8_layers import quantize_average_pool, quantize_conv_input, quantize_conv_output
from bytemill.graph.rewrites.integer_moves import cancel_requantize, hoist_quantize, sink_dequantize
from bytemill.graph.rewrites.interleaving import hoist_over_interleave
from bytemill.graph.rewrites.joined_inputs import join_conv_input, merge_concats
from bytemill.graph.rewrites.linear_maps import look_up_one_hot, merge_layers, mix_before_enlarging, pool_before_mixing
from bytemill.graph.rewrites.masks import drop_gather_of_everything, know_positions_are_not_negative
from bytemill.graph.rewrites.narrow_products import use_narrow_product
from bytemill.graph.rewrites.no_ops import drop_expand, drop_round_trip, merge_expands, merge_reshapes, simplify_reshape
from bytemill.graph.rewrites.one_token import keep_one_token
from bytemill.graph.rewrites.padding import fuse_padding, pad_after_transposing
from bytemill.graph.rewrites.pools import separate_max_pool
from bytemill.graph.rewrites.reductions import reduce_map, split_reduction
from bytemill.graph.rewrites.residuals import fuse_residual
from bytemill.graph.rewrites.resizing import quantize_resize, transpose_before_enlarging
from bytemill.graph.rewrites.row_wise import reshape_first
from bytemill.graph.rewrites.spelled_out import SpelledOut, fuse_gain_and_bias, recognize_softmax
from bytemill.graph.rewrites.views import read_in_place, write_in_place


def _drop_no_ops(graph: Graph) -> Graph:
    """First, because an Expand or a pair of casts would hide the real producer of a tensor from every later rule."""
    return rewrite(
        graph,
        drop_gather_of_everything,
        know_positions_are_not_negative,
        drop_expand,
        merge_expands,
        drop_round_trip,
        merge_reshapes,
    )


def _recognize_transformers(graph: Graph) -> Graph:
    """While the patterns still stand as their exporter wrote them. Attention needs its softmax found first."""
    return rewrite(rewrite(graph, SpelledOut(), recognize_softmax, fuse_dynamic_quantization), fuse_attention)


def _keep_tables(graph: Graph) -> Graph:
    """Before a transpose or a Dequantize can come between a lookup and the reduction of its rows."""
    return rewrite(rewrite(graph, use_bags), gather_before_dequantizing, gather_in_place)


def _go_channels_last(graph: Graph) -> Graph:
    """Before any fusion: until the transposes around each layer have cancelled, no layer touches its neighbours."""
    return sink_transposes(graph)


def _finish_before_interleaving(graph: Graph) -> Graph:
    """Once nothing lies between a transposed convolution and the ops that its layers can absorb."""
    return rewrite(graph, hoist_over_interleave)


def _move_quantization(graph: Graph) -> Graph:
    """Brings each Dequantize and Quantize next to the layer that can absorb it. A Quantize climbs one op a round."""
    return rewrite(graph, simplify_reshape, sink_dequantize, cancel_requantize, hoist_quantize, rounds=8)


def _fuse_layer_inputs(graph: Graph) -> Graph:
    """A layer's input decides whether it computes in int8, and that decides what it can absorb after it."""
    return rewrite(
        graph, pad_after_transposing, quantize_conv_input, quantize_average_pool, quantize_resize, fuse_padding
    )


def _fuse_layer_outputs(graph: Graph) -> Graph:
    """In one pass, so that a layer takes in its followers one by one: scale and shift, clamp, residual, Quantize."""
    return rewrite(
        graph,
        fuse_scale_and_shift,
        fuse_clamp,
        fuse_residual,
        quantize_conv_output,
        fuse_quantized_clamp,
        fuse_affine_into_dynamic_dense,
        fuse_into_dynamic_dense,
        fuse_gain_and_bias,
        reshape_first,
    )


def _tidy_quantization(graph: Graph) -> Graph:
    """Needs layers that already give int8. Fusing a Relu into one frees its Dequantize to sink and cancel."""
    return rewrite(graph, fuse_dequantized_relu, sink_dequantize, cancel_requantize)


def _multiply_less(graph: Graph) -> Graph:
    """Once each layer holds its batch normalization. Moving a layer before a Resize may bring it next to another."""
    return rewrite(rewrite(graph, look_up_one_hot, mix_before_enlarging, pool_before_mixing), merge_layers)


def _drop_unread_tokens(graph: Graph) -> Graph:
    """After the fusions, which compare shapes: that of a first token is a formula, since a text could be empty."""
    return keep_one_token(graph)


def _choose_narrow_products(graph: Graph) -> Graph:
    """Once a layer has taken in its bias, and before maps are fused, since its clamp and residual become one."""
    return rewrite(graph, use_narrow_product)


def _fuse_around_layers(graph: Graph) -> Graph:
    """After every other rule on layers, since none of them expects a layer with an activation or a joined input."""
    return rewrite(rewrite(graph, fuse_activation, join_conv_input), merge_concats)


def _shrink_transposes(graph: Graph) -> Graph:
    """Once no Quantize or Dequantize stands between a Resize and the transpose after it."""
    return rewrite(graph, transpose_before_enlarging)


def _use_views(graph: Graph) -> Graph:
    """Once every transpose is where it will stay."""
    return rewrite(graph, read_in_place, write_in_place)


def _separate_pools(graph: Graph) -> Graph:
    """Once a pool has taken in the padding before it."""
    return rewrite(graph, separate_max_pool)


def _prepare_maps(graph: Graph) -> Graph:
    """Only now is it certain that no layer wants the integers of a constant Dequantize."""
    return rewrite(graph, fold_dequantize, gather_halves, split_reduction)


def _fuse_maps(graph: Graph) -> Graph:
    """Last, because no rule can look inside a map."""
    return rewrite(fuse_elementwise(graph), reduce_map)


PHASES: tuple[Callable[[Graph], Graph], ...] = (
    _drop_no_ops,
    _recognize_transformers,
    _keep_tables,
    _go_channels_last,
    _finish_before_interleaving,
    _move_quantization,
    _fuse_layer_inputs,
    _fuse_layer_outputs,
    _tidy_quantization,
    _multiply_less,
    _drop_unread_tokens,
    _choose_narrow_products,
    _fuse_around_layers,
    _shrink_transposes,
    _use_views,
    _separate_pools,
    _prepare_maps,
    _fuse_maps,
)


def optimize(graph: Graph) -> Graph:
    with np.errstate(all="ignore"):
        for phase in PHASES:
            graph = phase(graph)
    return graph
