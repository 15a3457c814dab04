// The packed form of a convolution with float inputs and outputs, in any arithmetic. Without spatial axes it is a plain
// matrix product. pack.c writes the form once, and a plan of one of three kinds runs it:
//
//   direct      each output pixel's window is a row of one product for each group (plan.c)
//   depthwise   the same weights, with tiles of their own (depthwise.c)
//   Winograd    a product for each point of a transform (winograd/)
//
// After this struct come the bias, [group][bias_pitch], and the weights: each group's columns as gemm/ packs them.
#pragma once

#include "base/packed.h"
#include "gemm/gemm.h"

typedef struct {
    bm_packed_header header;
    bm_product_options options;
    bm_matrix matrix;
    bool has_bias;
    int64_t bias_at, bias_pitch, weights_at, group_bytes;
} bm_float_layout;

BM_INLINE bm_columns bm_columns_of_group(const bm_float_layout *layout, int64_t group) {
    const uint8_t *packed = (const uint8_t *)layout + layout->weights_at + group * layout->group_bytes;
    return bm_packed_columns(&layout->matrix, packed, layout->matrix.columns);
}

// The outputs of a layer's first group, but for the tensors that a run supplies.
BM_INLINE bm_outputs bm_outputs_of(const bm_float_layout *layout, const bm_float_epilogue *epilogue) {
    const float *bias = layout->has_bias ? (const float *)((const uint8_t *)layout + layout->bias_at) : NULL;
    return (bm_outputs){.pitch = layout->options.shape.out_channels, .bias = bias, .epilogue = *epilogue};
}

// Those outputs with a run's tensors. `addend` is read only if the epilogue has one.
BM_INLINE bm_outputs bm_outputs_in(bm_outputs planned, void *output, const void *const *addend) {
    planned.first = output, planned.addend = planned.epilogue.addend ? *addend : NULL;
    return planned;
}
