// Transforms 3x3 weights to Winograd's points, in the layout that float_winograd.h describes.
#include "base/compiler.h"
#include "bytemill.h"
#include "float_winograd/float_winograd.h"

#include <string.h>

enum { MOST_SIDE = 6, TOGETHER = 8 }; // outputs transformed side by side, which the compiler vectorizes

static void lay_out(bm_winograd_layout *layout, const bm_float_winograd_options *options, bm_isa isa) {
    const int side = options->patch + 2;
    memset(layout, 0, sizeof *layout);
    layout->patch = options->patch, layout->has_residual = options->has_residual;
    layout->low = options->low, layout->high = options->high;
    layout->panel_width = bm_isa_tile_vectors(isa) * bm_isas[isa].lanes;
    layout->panels = bm_divide_up(options->out_channels, layout->panel_width);
    layout->panel_floats = (1 + side * side * options->in_channels) * layout->panel_width;
    layout->panels_at = bm_round_up(sizeof *layout, BM_CACHE_LINE);
}

size_t bm_float_winograd_packed_bytes(const bm_float_winograd_options *options, bm_isa isa) {
    bm_winograd_layout layout;
    lay_out(&layout, options, isa);
    return layout.panels_at + 4 * layout.panels * layout.panel_floats;
}

// Row p turns three taps into point p: the taps' polynomial at that point, over the factor that interpolation leaves.
static void fill_transform(int patch, double rows[MOST_SIDE][3]) {
    const double near = patch == 2 ? 1 : BM_WINOGRAD_NEAR, far = BM_WINOGRAD_FAR;
    const double gap = patch == 2 ? 1 : near * near - far * far;
    const double points[] = {0, near, -near, far, -far};
    const double factors[] = {patch == 2 ? 1 : near * near * far * far, 2 * near * near * gap, 2 * near * near * gap,
                              -2 * far * far * gap, -2 * far * far * gap};
    for (int p = 0; p <= patch; p++)
        rows[p][0] = 1 / factors[p], rows[p][1] = points[p] / factors[p],
        rows[p][2] = points[p] * points[p] / factors[p];
    rows[patch + 1][0] = rows[patch + 1][1] = 0, rows[patch + 1][2] = 1;
}

// One input channel's taps for `count` outputs, whose filters lie `pitch` floats apart.
static void transform_filters(const double rows[MOST_SIDE][3], int side, const float *filters, int64_t pitch, int count,
                              float *to, int64_t point_pitch) {
    double taps[3][3][TOGETHER] = {0};
    for (int n = 0; n < count; n++)
        BM_UNROLLED (tap, 9) taps[tap / 3][tap % 3][n] = filters[n * pitch + tap];
    for (int i = 0; i < side; i++) {
        double line[3][TOGETHER];
        for (int x = 0; x < 3; x++)
            for (int n = 0; n < TOGETHER; n++)
                line[x][n] = rows[i][0] * taps[0][x][n] + rows[i][1] * taps[1][x][n] + rows[i][2] * taps[2][x][n];
        for (int j = 0; j < side; j++, to += point_pitch)
            for (int n = 0; n < TOGETHER; n++)
                to[n] = rows[j][0] * line[0][n] + rows[j][1] * line[1][n] + rows[j][2] * line[2][n];
    }
}

void bm_float_winograd_pack(const bm_float_winograd_options *options, const float *weights, const float *bias,
                            bm_isa isa, void *packed) {
    bm_winograd_layout *layout = packed;
    lay_out(layout, options, isa);
    memset(layout + 1, 0, layout->panels_at - sizeof *layout);
    const int64_t depth = options->in_channels, outputs = options->out_channels, width = layout->panel_width;
    const bm_conv_shape shape = {.groups = 1, .in_channels = depth, .out_channels = outputs};
    bm_write_packed_header(&layout->header, BM_PACKED_FLOAT_CONV, bm_isas[isa].base,
                           bm_float_winograd_packed_bytes(options, isa),
                           options->patch == 2 ? "winograd2_f32" : "winograd4_f32", &shape);
    double rows[MOST_SIDE][3];
    fill_transform(options->patch, rows);
    float *panel = (float *)((uint8_t *)packed + layout->panels_at);
    for (int64_t first = 0; first < outputs; first += width, panel += layout->panel_floats) {
        for (int64_t n = 0; n < width; n++) panel[n] = bias && first + n < outputs ? bias[first + n] : 0;
        for (int64_t channel = 0; channel < depth; channel++)
            for (int64_t n = 0; n < width; n += TOGETHER)
                transform_filters(rows, options->patch + 2,
                                  weights + 9 * (bm_min(first + n, outputs - 1) * depth + channel), 9 * depth,
                                  bm_clamp(outputs - first - n, 0, TOGETHER), panel + (1 + channel) * width + n,
                                  depth * width);
    }
}
