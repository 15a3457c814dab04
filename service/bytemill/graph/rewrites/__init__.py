"""The rewrites, one kind in each file, and the phases in which they run."""

import numpy as np

from bytemill.graph.ir.nodes import Graph
from bytemill.graph.primitives.loops import with_bodies
from bytemill.graph.rewrites.affine import fuse_scale_and_shift
from bytemill.graph.rewrites.attention import fuse_attention
from bytemill.graph.rewrites.bags import use_bags
from bytemill.graph.rewrites.channels_last import sink_transposes
from bytemill.graph.rewrites.clamps import fuse_clamp, fuse_dequantized_relu, fuse_quantized_clamp
from bytemill.graph.rewrites.driver import Phase, rules
from bytemill.graph.rewrites.dynamic_quantization import fuse_dynamic_quantization
from bytemill.graph.rewrites.elementwise import fuse_elementwise
from bytemill.graph.rewrites.epilogues import fuse_activation, fuse_last_residual, fuse_residual
from bytemill.graph.rewrites.indexing import gather_in_place
from bytemill.graph.rewrites.int8_layers import quantize_average_pool, quantize_conv_input, quantize_conv_output
from bytemill.graph.rewrites.integer_moves import cancel_requantize, hoist_quantize, sink_dequantize
from bytemill.graph.rewrites.interleaving import hoist_over_interleave
from bytemill.graph.rewrites.joined_inputs import join_conv_input, merge_concats
from bytemill.graph.rewrites.linear_maps import look_up_one_hot, merge_layers, mix_before_enlarging, pool_before_mixing
from bytemill.graph.rewrites.masks import drop_gather_of_everything, know_positions_are_not_negative
from bytemill.graph.rewrites.narrowing import narrow, round_weights, use_winograd
from bytemill.graph.rewrites.no_ops import drop_expand, drop_round_trip, merge_moves, simplify_reshape
from bytemill.graph.rewrites.one_token import keep_one_token
from bytemill.graph.rewrites.padding import fuse_padding, pad_after_transposing
from bytemill.graph.rewrites.pools import separate_max_pool
from bytemill.graph.rewrites.projections import merge_projections
from bytemill.graph.rewrites.reductions import reduce_map, split_reduction
from bytemill.graph.rewrites.resizing import quantize_resize, transpose_before_enlarging
from bytemill.graph.rewrites.row_wise import reshape_first
from bytemill.graph.rewrites.spelled_out import fuse_gain_and_bias, recognize_spelled_out
from bytemill.graph.rewrites.swish import recognize_swish
from bytemill.graph.rewrites.tables import fold_dequantize, gather_before_dequantizing, gather_halves
from bytemill.graph.rewrites.unfused import explain_unfused
from bytemill.graph.rewrites.unpadding import unpad
from bytemill.graph.rewrites.views import read_in_place, write_in_place
from bytemill.graph.rewrites.windows import use_window

# Each comment says why its phases stand where they do.
PHASES: tuple[Phase, ...] = (
    # First, because an Expand or a pair of casts would hide the real producer of a tensor from every later rule.
    rules(drop_gather_of_everything, know_positions_are_not_negative, drop_expand, merge_moves, drop_round_trip),
    # While the patterns still stand as their exporter wrote them. Attention needs its softmax found first.
    recognize_spelled_out,
    rules(fuse_dynamic_quantization, fuse_attention),
    explain_unfused,
    # Once attention is one node, and while its mask is still as it was built.
    unpad,
    rules(use_window),
    # Before a transpose or a Dequantize can come between a lookup and the reduction of its rows.
    rules(use_bags),
    rules(gather_before_dequantizing, gather_in_place),
    # Before any fusion: until the transposes around each layer have cancelled, no layer touches its neighbours.
    sink_transposes,
    # Once no transpose lies between a tensor and its gate, and before a layer can take in a part of the pattern.
    rules(recognize_swish),
    # Once nothing lies between a transposed convolution and the ops that its layers can absorb.
    rules(hoist_over_interleave),
    # Brings each Dequantize and Quantize next to the layer that can absorb it. A Quantize climbs one op a round.
    rules(simplify_reshape, sink_dequantize, cancel_requantize, hoist_quantize, rounds=8),
    # A layer's input decides whether it computes in int8, and that decides what it can absorb after it.
    rules(pad_after_transposing, quantize_conv_input, quantize_average_pool, quantize_resize, fuse_padding),
    # In one pass, so that a layer takes in its followers one by one: scale and shift, clamp, residual, Quantize.
    rules(
        fuse_scale_and_shift,
        fuse_clamp,
        fuse_residual,
        quantize_conv_output,
        fuse_quantized_clamp,
        fuse_gain_and_bias,
        reshape_first,
    ),
    # Needs layers that already give int8. Fusing a Relu into one frees its Dequantize to sink and cancel.
    rules(fuse_dequantized_relu, sink_dequantize, cancel_requantize),
    # Once each layer holds its batch normalization. Moving a layer before a Resize may bring it next to another.
    rules(look_up_one_hot, mix_before_enlarging, pool_before_mixing),
    rules(merge_layers),
    # After the fusions, which compare shapes: that of a first token is a formula, since a text could be empty.
    keep_one_token,
    # Once each product has taken in its bias.
    rules(merge_projections),
)
# These follow the narrowing, since they depend on each product's arithmetic or leave none of it to see.
LAST_PHASES: tuple[Phase, ...] = (
    rules(use_winograd),
    # After every other rule on layers, since none of them expects a layer with an activation or a joined input.
    rules(fuse_activation, fuse_last_residual, join_conv_input),
    rules(merge_concats),
    # Once no Quantize or Dequantize stands between a Resize and the transpose after it.
    rules(transpose_before_enlarging),
    # Once every transpose is where it will stay, and each pool has taken in the padding before it.
    rules(read_in_place, write_in_place, separate_max_pool),
    # Only now is it certain that no layer wants the integers of a constant Dequantize.
    rules(fold_dequantize, gather_halves, split_reduction),
    # Last, because no rule can look inside a map.
    fuse_elementwise,
    rules(reduce_map),
)


def optimize(graph: Graph, precision: str | None = None) -> Graph:
    """With a `precision`, the graph's float weights are narrowed to it."""
    graph = with_bodies(graph, lambda body: optimize(body, precision))
    with np.errstate(all="ignore"):
        for phase in (round_weights(precision), *PHASES, narrow(precision), *LAST_PHASES):
            graph = phase(graph)
    return graph
