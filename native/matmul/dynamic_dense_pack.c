// Writes the packed weights that dynamic_dense.h describes, and finds out which 16-bit sums they allow.
#include "base/compiler.h"
#include "matmul/dynamic_dense.h"

#include <string.h>

enum { FIELD_BYTES = 12 }; // an output's scale, bias and sum of weights

static void lay_out(bm_dense_layout *layout, const bm_dynamic_dense_options *options, bm_isa isa) {
    memset(layout, 0, sizeof *layout);
    layout->options = *options;
    layout->groups = bm_divide_up(options->depth, BM_DENSE_GROUP);
    layout->panel_width = bm_isa_tile_vectors(isa) * bm_isas[isa].lanes;
    layout->panels = bm_divide_up(options->outputs, layout->panel_width);
    layout->panel_bytes = layout->panel_width * (FIELD_BYTES + layout->groups * BM_DENSE_GROUP);
    layout->panels_at = bm_round_up(sizeof *layout, BM_CACHE_LINE);
    layout->zero_points_at = layout->panels_at + layout->panels * layout->panel_bytes;
}

size_t bm_dynamic_dense_packed_bytes(const bm_dynamic_dense_options *options, bm_isa isa) {
    bm_dense_layout layout;
    lay_out(&layout, options, isa);
    return layout.zero_points_at + 4 * layout.panels * layout.panel_width;
}

typedef struct {
    int32_t largest_pair, longest_square;
} survey;

// Copies one output's weights for one group, and returns their sum.
static int32_t pack_group(const int8_t *weights, int64_t count, int8_t *to, int64_t step_bytes, survey *found) {
    int8_t group[BM_DENSE_GROUP] = {0};
    if (count >= BM_DENSE_GROUP)
        memcpy(group, weights, BM_DENSE_GROUP);
    else
        memcpy(group, weights, count);
    int32_t sum = 0, squares[2] = {0};
    BM_UNROLLED (pair, BM_DENSE_GROUP / 2) {
        const int32_t a = group[2 * pair], b = group[2 * pair + 1];
        sum += a + b, squares[pair % 2] += a * a + b * b;
        found->largest_pair = bm_max(found->largest_pair, bm_max(a + b, -a - b));
    }
    found->longest_square = bm_max(found->longest_square, bm_max(squares[0], squares[1]));
    BM_UNROLLED (step, BM_DENSE_GROUP / 4) memcpy(to + step * step_bytes, group + 4 * step, 4);
    return sum;
}

static void make_weights_unsigned(bm_dense_layout *layout) {
    const int64_t panel_bytes = layout->panel_bytes, field_bytes = FIELD_BYTES * layout->panel_width;
    for (int64_t number = 0; number < layout->panels; number++) {
        uint8_t *panel = (uint8_t *)layout + layout->panels_at + number * panel_bytes;
        for (int64_t at = field_bytes; at < panel_bytes; at += 4) {
            uint32_t step;
            memcpy(&step, panel + at, 4);
            step ^= 0x80808080;
            memcpy(panel + at, &step, 4);
        }
    }
}

void bm_dynamic_dense_pack(const bm_dynamic_dense_options *options, const int8_t *weights, const float *scales,
                           const int32_t *zero_points, const float *bias, bm_isa isa, void *packed) {
    const size_t bytes = bm_dynamic_dense_packed_bytes(options, isa);
    bm_dense_layout *layout = memset(packed, 0, bytes);
    lay_out(layout, options, isa);
    const bm_conv_shape shape = {.groups = 1, .in_channels = options->depth, .out_channels = options->outputs};
    bm_write_packed_header(&layout->header, BM_PACKED_DYNAMIC_DENSE, isa, bytes, "dynamic_dense", &shape);

    const int64_t width = layout->panel_width;
    survey found = {.longest_square = 1};
    for (int64_t output = 0; output < options->outputs; output++, weights += options->depth) {
        int8_t *panel = (int8_t *)packed + layout->panels_at + output / width * layout->panel_bytes;
        int8_t *column = panel + output % width * 4;
        int32_t sum = 0;
        for (int64_t at = 0; at < options->depth; at += BM_DENSE_GROUP)
            sum +=
                pack_group(weights + at, options->depth - at, column + (FIELD_BYTES + at) * width, 4 * width, &found);
        memcpy(column, scales + output, 4);
        if (bias) memcpy(column + 4 * width, bias + output, 4);
        memcpy(column + 8 * width, &sum, 4);
    }
    layout->has_zero_points = zero_points;
    if (zero_points) memcpy((uint8_t *)packed + layout->zero_points_at, zero_points, 4 * options->outputs);
    layout->safe_square = INT16_MAX * INT16_MAX / found.longest_square;
    const bool pairs_fit = found.largest_pair * UINT8_MAX <= INT16_MAX;
    layout->unsigned_weights = bm_isas[isa].byte_pairs && (options->as_one_tensor || !pairs_fit);
    if (layout->unsigned_weights) make_weights_unsigned(layout);
}
