// Writes and reads the packed form that layout.h describes.
#include "base/status.h"
#include "conv/float/plans.h"
#include "conv/float/winograd/winograd.h"
#include "conv/staging/blocks.h"

#include <stdio.h>
#include <string.h>

// Returns the bytes, or 0 if no kernel suits the layer.
static size_t lay_out(bm_float_layout *layout, const bm_product_options *options, bm_isa isa) {
    const bm_conv_shape *shape = &options->shape;
    const int64_t taps = options->patch ? 1 : bm_window_taps(&shape->window);
    memset(layout, 0, sizeof *layout);
    layout->options = *options;
    bm_matrix *matrix = &layout->matrix;
    matrix->arithmetic = options->arithmetic;
    matrix->arithmetic.may_split_sums &= taps == 1 && !options->patch;
    matrix->groups = shape->groups;
    matrix->group_inputs = shape->in_channels / shape->groups;
    matrix->depth = taps * matrix->group_inputs;
    matrix->columns = shape->out_channels / shape->groups;
    matrix->has_segments = taps > 1 && taps > bm_segment_taps(shape);
    if (!bm_choose_kernel(matrix, isa) || (options->patch && !bm_has_winograd_form(options))) {
        bm_fail(BM_INVALID, "no kernel computes this convolution with such weights");
        return 0;
    }
    layout->bias_at = bm_round_up(sizeof *layout, BM_CACHE_LINE);
    layout->bias_pitch = bm_round_up(matrix->columns, bm_isas[isa].lanes);
    layout->weights_at = bm_round_up(layout->bias_at + 4 * matrix->groups * layout->bias_pitch, BM_CACHE_LINE);
    layout->group_bytes = bm_packed_bytes(matrix, matrix->columns) * (options->patch ? bm_winograd_points(options) : 1);
    return layout->weights_at + matrix->groups * layout->group_bytes;
}

size_t bm_product_packed_bytes(const bm_product_options *options, bm_isa isa) {
    bm_float_layout layout;
    return lay_out(&layout, options, isa);
}

// Only float weights come in groups.
static bm_weights weights_of_group(const bm_matrix *matrix, bm_weights weights, int64_t group) {
    const int size = matrix->arithmetic.format == BM_WEIGHTS_FLOAT16 ? 2 : 4;
    weights.values = (uint8_t *)weights.values + group * matrix->columns * weights.column_stride * size;
    return weights;
}

bm_status bm_product_pack(const bm_product_options *options, const bm_weights *weights, const float *bias, bm_isa isa,
                          void *packed) {
    bm_float_layout *layout = packed;
    const size_t bytes = lay_out(layout, options, isa);
    if (!bytes) return BM_INVALID;
    memset(layout + 1, 0, layout->weights_at - sizeof *layout);
    bm_matrix *matrix = &layout->matrix;
    const bm_gemm_kernel *kernel = bm_kernel_of(matrix);
    char name[32];
    if (options->patch)
        snprintf(name, sizeof name, "winograd%d%s", options->patch, strchr(kernel->name, '_'));
    else
        snprintf(name, sizeof name, "%s", matrix->lanes_per_group == 1 ? "depthwise_f32" : kernel->name);
    bm_write_packed_header(&layout->header, BM_PACKED_PRODUCT, matrix->isa, bytes, name, &options->shape);

    layout->has_bias = bias;
    for (int64_t group = 0; bias && group < matrix->groups; group++)
        memcpy((uint8_t *)packed + layout->bias_at + 4 * group * layout->bias_pitch, bias + group * matrix->columns,
               4 * matrix->columns);
    if (options->patch) return bm_pack_winograd(layout, weights);
    for (int64_t group = 0; group < matrix->groups; group++) {
        const bm_weights own = weights_of_group(matrix, *weights, group);
        kernel->pack(matrix, &own, matrix->columns,
                     (uint8_t *)packed + layout->weights_at + group * layout->group_bytes);
    }
    return BM_OK;
}

bm_status bm_product_unpack(const void *packed, const bm_weights *weights) {
    const bm_float_layout *layout = packed;
    const bm_matrix *matrix = &layout->matrix;
    const bm_gemm_kernel *kernel = bm_kernel_of(matrix);
    if (!kernel->unpack || layout->options.patch) return bm_fail(BM_INVALID, "these weights cannot be unpacked");
    for (int64_t group = 0; group < matrix->groups; group++) {
        const bm_weights own = weights_of_group(matrix, *weights, group);
        kernel->unpack(matrix, bm_columns_of_group(layout, group).fields, matrix->columns, &own);
    }
    return BM_OK;
}
