// Transforms weights to Winograd's points, in the layout that float_winograd.h describes.
#include "bytemill.h"
#include "float_winograd/float_winograd.h"

#include <stdio.h>
#include <string.h>

enum {
    MOST_SIDE = BM_WINOGRAD_MOST_SIDE,
    MOST_TAPS = MOST_SIDE - 1,
    TOGETHER = 4, // outputs transformed side by side, which the compiler vectorizes. Every panel is a multiple of it.
};

// Row p turns an axis's taps into its point p.
typedef struct {
    int taps, side;
    double rows[MOST_SIDE][MOST_TAPS];
} axis_transform;

static int64_t lay_out(bm_winograd_layout *layout, const bm_float_winograd_options *options, bm_isa isa) {
    memset(layout, 0, sizeof *layout);
    layout->axes = options->kernel[0] == options->kernel[1] ? 2 : 1;
    layout->runs_down = options->kernel[0] > options->kernel[1];
    layout->taps = options->kernel[!layout->runs_down], layout->patch = options->patch;
    layout->has_residual = options->has_residual;
    layout->low = options->low, layout->high = options->high;
    const int side = layout->taps + layout->patch - 1;
    layout->points = layout->axes == 2 ? side * side : side;
    layout->padded_outputs = bm_round_up(options->out_channels, bm_isas[isa].lanes);
    layout->panel_width = bm_isa_tile_vectors(isa) * bm_isas[isa].lanes;
    layout->panels = bm_divide_up(options->out_channels, layout->panel_width);
    layout->panel_floats = (1 + layout->points * options->in_channels) * layout->panel_width;
    layout->panels_at = bm_round_up(sizeof *layout, BM_CACHE_LINE);
    return layout->panels_at + 4 * (1 + layout->points * options->in_channels) * layout->padded_outputs;
}

size_t bm_float_winograd_packed_bytes(const bm_float_winograd_options *options, bm_isa isa) {
    bm_winograd_layout layout;
    return lay_out(&layout, options, isa);
}

static double finite_point(int side, int index) {
    return index ? bm_winograd_point(side, (index - 1) / 2) * (index % 2 ? 1 : -1) : 0;
}

// A point's weight is the taps' polynomial there, over the product of its distances from the other points. At infinity
// it is the last tap. With one tap and one point, this changes nothing.
static axis_transform transform_of(int taps, int side) {
    axis_transform transform = {.taps = taps, .side = side};
    for (int p = 0; p < side - 1; p++) {
        double distances = 1, power = 1;
        for (int other = 0; other < side - 1; other++)
            if (other != p) distances *= finite_point(side, p) - finite_point(side, other);
        for (int tap = 0; tap < taps; tap++, power *= finite_point(side, p)) transform.rows[p][tap] = power / distances;
    }
    transform.rows[side - 1][taps - 1] = 1;
    return transform;
}

// One input channel's taps for `count` outputs, whose filters lie `pitch` floats apart.
BM_INLINE void transform_filters(const axis_transform *down, const axis_transform *across, int rows, int columns,
                                 const float *filters, int64_t pitch, int count, float *to, int64_t point_pitch) {
    typedef double some __attribute__((vector_size(TOGETHER * sizeof(double))));
    some taps[MOST_TAPS][MOST_TAPS], line[MOST_TAPS];
    BM_UNROLLED (tap, rows * columns)
        BM_UNROLLED (n, TOGETHER) taps[tap / columns][tap % columns][n] = n < count ? filters[n * pitch + tap] : 0;
    for (int i = 0; i < down->side; i++) {
        BM_UNROLLED (x, columns) {
            line[x] = down->rows[i][0] * taps[0][x];
            BM_UNROLLED (y, rows - 1) line[x] += down->rows[i][y + 1] * taps[y + 1][x];
        }
        for (int j = 0; j < across->side; j++, to += point_pitch) {
            some sum = across->rows[j][0] * line[0];
            BM_UNROLLED (x, columns - 1) sum += across->rows[j][x + 1] * line[x + 1];
            BM_UNROLLED (n, TOGETHER) to[n] = sum[n];
        }
    }
}

BM_INLINE void pack_panels(bm_winograd_layout *layout, const float *weights, const float *bias, int rows, int columns) {
    const int64_t depth = layout->header.shape.in_channels, outputs = layout->header.shape.out_channels;
    const axis_transform across = transform_of(columns, columns + layout->patch - 1);
    const axis_transform down = rows > 1 ? across : transform_of(1, 1);
    float *panel = (float *)((uint8_t *)layout + layout->panels_at);
    for (int64_t first = 0; first < outputs; first += layout->panel_width, panel += layout->panel_floats) {
        const int64_t width = bm_min(layout->panel_width, layout->padded_outputs - first);
        for (int64_t n = 0; n < width; n++) panel[n] = bias && first + n < outputs ? bias[first + n] : 0;
        for (int64_t channel = 0; channel < depth; channel++)
            for (int64_t n = 0; n < width; n += TOGETHER)
                transform_filters(&down, &across, rows, columns,
                                  weights + rows * columns * (bm_min(first + n, outputs - 1) * depth + channel),
                                  rows * columns * depth, bm_clamp(outputs - first - n, 0, TOGETHER),
                                  panel + (1 + channel) * width + n, depth * width);
    }
}

void bm_float_winograd_pack(const bm_float_winograd_options *options, const float *weights, const float *bias,
                            bm_isa isa, void *packed) {
    bm_winograd_layout *layout = packed;
    const int64_t bytes = lay_out(layout, options, isa);
    memset(layout + 1, 0, layout->panels_at - sizeof *layout);
    const bm_conv_shape shape = {
        .groups = 1, .in_channels = options->in_channels, .out_channels = options->out_channels};
    char algorithm[32];
    snprintf(algorithm, sizeof algorithm, "winograd%d_f32", options->patch);
    bm_write_packed_header(&layout->header, BM_PACKED_FLOAT_WINOGRAD, bm_isas[isa].base, bytes, algorithm, &shape);
#define PACK(axes_, taps_, patch_)                                                                                     \
    if (layout->axes == axes_ && layout->taps == taps_ && layout->patch == patch_)                                     \
        pack_panels(layout, weights, bias, axes_ == 2 ? taps_ : 1, taps_);
    BM_FOR_EACH_WINOGRAD_FORM(PACK)
}
