"""The rewrites, one a file, and the order in which they run."""

import numpy as np

from bytemill.graph.nodes import Graph
from bytemill.graph.rewrites.affine import fuse_scale_and_shift
from bytemill.graph.rewrites.channels_last import sink_transposes
from bytemill.graph.rewrites.clamps import fuse_clamp, fuse_dequantized_relu, fuse_quantized_clamp
from bytemill.graph.rewrites.constants import fold_dequantize
from bytemill.graph.rewrites.driver import rewrite
from bytemill.graph.rewrites.elementwise import fuse_elementwise
from bytemill.graph.rewrites.int8_layers import quantize_average_pool, quantize_conv_input, quantize_conv_output
from bytemill.graph.rewrites.integer_moves import cancel_requantize, hoist_quantize, sink_dequantize
from bytemill.graph.rewrites.no_ops import drop_expand, drop_round_trip, simplify_reshape
from bytemill.graph.rewrites.padding import fuse_padding, pad_after_transposing
from bytemill.graph.rewrites.residuals import fuse_residual
from bytemill.graph.rewrites.wide_arithmetic import separate_wide_arithmetic


def optimize(graph: Graph) -> Graph:
    with np.errstate(all="ignore"):
        graph = rewrite(graph, drop_expand, drop_round_trip)
        graph = sink_transposes(graph)
        graph = rewrite(graph, simplify_reshape, sink_dequantize, cancel_requantize, hoist_quantize, rounds=8)
        graph = rewrite(graph, pad_after_transposing, quantize_conv_input, quantize_average_pool, fuse_padding)
        graph = rewrite(
            graph, fuse_scale_and_shift, fuse_clamp, fuse_residual, quantize_conv_output, fuse_quantized_clamp
        )
        graph = rewrite(graph, fuse_dequantized_relu, sink_dequantize, cancel_requantize)
        graph = rewrite(graph, fold_dequantize, separate_wide_arithmetic)
        return fuse_elementwise(graph)
