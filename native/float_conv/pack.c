// Writes and reads the packed form that float_conv.h describes.
#include "base/dtype.h"
#include "bytemill.h"
#include "float_conv/float_conv.h"
#include "staging/blocks.h"

#include <string.h>

enum { DEPTH_BLOCK = 32 }; // rows copied together, so that a transposition stays within a few cache lines

static void lay_out(bm_float_layout *layout, const bm_float_conv_options *options, bm_isa isa) {
    const bm_conv_shape *shape = &options->shape;
    memset(layout, 0, sizeof *layout);
    layout->options = *options;
    const int64_t per_group = shape->in_channels / shape->groups;
    const bool side_by_side = shape->groups > 1 && shape->in_channels == shape->out_channels &&
                              bm_isas[isa].lanes % per_group == 0 && options->weight_type == BM_F32;
    layout->lanes_per_group = side_by_side ? per_group : 0;
    layout->groups = side_by_side ? 1 : shape->groups;
    layout->depth = bm_window_taps(&shape->window) * per_group;
    layout->channels = shape->out_channels / layout->groups;
    layout->padded_channels = bm_round_up(layout->channels, bm_isas[isa].lanes);
    layout->panel_channels = bm_isa_tile_vectors(isa) * bm_isas[isa].lanes;
    layout->panels = bm_divide_up(layout->channels, layout->panel_channels);

    const int64_t all_channels = layout->groups * layout->padded_channels;
    layout->bias_at = bm_round_up(sizeof *layout, BM_CACHE_LINE);
    layout->weights_at = bm_round_up(layout->bias_at + 4 * all_channels, BM_CACHE_LINE);
    layout->bytes = layout->weights_at + all_channels * layout->depth * bm_dtype_bytes(options->weight_type);
}

BM_INLINE void copy_panel(uint8_t *panel, int64_t width, uint8_t *plain, const bm_weight_matrix *matrix,
                          int64_t channels, int64_t depth, int size, bool packs) {
    const int64_t channel_stride = matrix->channel_stride * size, depth_stride = matrix->depth_stride * size;
    if (channel_stride == size) {
        for (int64_t k = 0; k < depth; k++, panel += width * size, plain += depth_stride)
            memcpy(packs ? panel : plain, packs ? plain : panel, channels * size);
        return;
    }
    for (int64_t first = 0; first < depth; first += DEPTH_BLOCK)
        for (int64_t channel = 0; channel < channels; channel++)
            for (int64_t k = first; k < bm_min(depth, first + DEPTH_BLOCK); k++) {
                uint8_t *in_panel = panel + (k * width + channel) * size,
                        *in_plain = plain + channel * channel_stride + k * depth_stride;
                memcpy(packs ? in_panel : in_plain, packs ? in_plain : in_panel, size);
            }
}

BM_INLINE void copy_weights(const bm_float_layout *layout, const bm_weight_matrix *matrix, bool packs) {
    const int size = bm_dtype_bytes(layout->options.weight_type);
    uint8_t *panel = (uint8_t *)layout + layout->weights_at;
    for (int64_t group = 0; group < layout->groups; group++) {
        for (int64_t first = 0; first < layout->channels; first += layout->panel_channels) {
            const int64_t width = bm_min(layout->panel_channels, layout->padded_channels - first);
            const int64_t channels = bm_min(width, layout->channels - first);
            uint8_t *plain =
                (uint8_t *)matrix->weight + (group * layout->channels + first) * matrix->channel_stride * size;
            if (packs && channels < width) memset(panel, 0, layout->depth * width * size);
            if (size == 2)
                copy_panel(panel, width, plain, matrix, channels, layout->depth, 2, packs);
            else
                copy_panel(panel, width, plain, matrix, channels, layout->depth, 4, packs);
            panel += layout->depth * width * size;
        }
    }
}

size_t bm_float_conv_packed_bytes(const bm_float_conv_options *options, bm_isa isa) {
    bm_float_layout layout;
    lay_out(&layout, options, isa);
    return layout.bytes;
}

void bm_float_conv_pack(const bm_float_conv_options *options, const bm_weight_matrix *weights, const float *bias,
                        bm_isa isa, void *packed) {
    bm_float_layout *layout = packed;
    lay_out(layout, options, isa);
    memset(layout + 1, 0, layout->weights_at - sizeof *layout);
    const char *algorithm = layout->lanes_per_group == 1     ? "depthwise_f32"
                            : layout->lanes_per_group        ? "grouped_f32"
                            : options->weight_type == BM_F16 ? "gemm_f16"
                                                             : "gemm_f32";
    bm_write_packed_header(&layout->header, BM_PACKED_FLOAT_CONV, bm_isas[isa].base, layout->bytes, algorithm,
                           &options->shape);
    for (int64_t group = 0; bias && group < layout->groups; group++)
        memcpy((uint8_t *)packed + layout->bias_at + 4 * group * layout->padded_channels,
               bias + group * layout->channels, 4 * layout->channels);
    copy_weights(layout, weights, true);
}

void bm_float_conv_unpack(const void *packed, const bm_weight_matrix *weights) { copy_weights(packed, weights, false); }
