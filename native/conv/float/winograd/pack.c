// Transforms weights to Winograd's points, in the layout that winograd.h describes.
#include "base/status.h"
#include "conv/float/plans.h"
#include "conv/float/winograd/winograd.h"

#include <stdlib.h>

enum {
    MOST_SIDE = BM_WINOGRAD_MOST_SIDE,
    MOST_TAPS = MOST_SIDE - 1,
    TOGETHER = 4, // input channels transformed side by side, which the compiler vectorizes
};

// Row p turns an axis's taps into its point p.
typedef struct {
    int taps, side;
    double rows[MOST_SIDE][MOST_TAPS];
} axis_transform;

bool bm_has_winograd_form(const bm_product_options *options) {
    const bm_window *window = &options->shape.window;
    const bm_winograd_form form = bm_winograd_form_of(options);
    const bm_weight_format format = options->arithmetic.format;
    bool suits = options->shape.groups == 1 && options->input_type == BM_F32 && window->kernel[0] == 1 &&
                 (form.axes == 2 || window->kernel[1] == 1 || window->kernel[2] == 1) &&
                 (format == BM_WEIGHTS_FLOAT32 || format == BM_WEIGHTS_INT16);
    for (int axis = 0; axis < 3; axis++) suits &= window->stride[axis] == 1 && window->dilation[axis] == 1;
#define IS_FORM(axes_, taps_, patch_) || (form.axes == axes_ && form.taps == taps_ && form.patch == patch_)
    return suits && (false BM_FOR_EACH_WINOGRAD_FORM(IS_FORM));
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

// One output's taps for `count` input channels. Channels lie `pitch` floats apart, and taps `tap_pitch`.
BM_INLINE void transform_filters(const axis_transform *down, const axis_transform *across, int rows, int columns,
                                 const float *filters, int64_t pitch, int64_t tap_pitch, int count, float *to,
                                 int64_t point_pitch) {
    typedef double some __attribute__((vector_size(TOGETHER * sizeof(double))));
    some taps[MOST_TAPS][MOST_TAPS], line[MOST_TAPS];
    BM_UNROLLED (tap, rows * columns)
        BM_UNROLLED (n, TOGETHER)
            taps[tap / columns][tap % columns][n] = n < count ? filters[n * pitch + tap * tap_pitch] : 0;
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

// `transformed` has room for one panel, as [output][point][pitch].
BM_INLINE void pack_panels(bm_float_layout *layout, const bm_weights *weights, float *transformed, int64_t pitch,
                           int rows, int columns) {
    bm_matrix *matrix = &layout->matrix;
    const bm_gemm_kernel *kernel = bm_kernel_of(matrix);
    const axis_transform across = transform_of(columns, columns + layout->options.patch - 1);
    const axis_transform down = rows > 1 ? across : transform_of(1, 1);
    const int64_t points = down.side * across.side, step = weights->depth_stride;
    for (int64_t first = 0; first < matrix->columns; first += kernel->width) {
        const int64_t count = bm_min(kernel->width, matrix->columns - first);
        for (int64_t n = 0; n < count; n++)
            for (int64_t channel = 0; channel < matrix->depth; channel += TOGETHER)
                transform_filters(&down, &across, rows, columns,
                                  (const float *)weights->values + (first + n) * weights->column_stride +
                                      channel * step,
                                  step, matrix->depth * step, bm_min(matrix->depth - channel, TOGETHER),
                                  transformed + n * points * pitch + channel, pitch);
        for (int point = 0; point < points; point++)
            kernel->pack(matrix, &(bm_weights){.values = transformed + point * pitch, points * pitch, 1}, count,
                         (uint8_t *)layout + bm_winograd_matrix_at(layout, points, first, count, point));
    }
}

bm_status bm_pack_winograd(bm_float_layout *layout, const bm_weights *weights) {
    const bm_winograd_form form = bm_winograd_form_of(&layout->options);
    const int64_t pitch = bm_round_up(layout->matrix.depth, 16) | 16; // an odd number of cache lines
    const int64_t outputs = bm_min(layout->matrix.columns, bm_kernel_of(&layout->matrix)->width);
    float *transformed = malloc(sizeof(float) * outputs * bm_winograd_points(&layout->options) * pitch);
    if (!transformed) return bm_fail(BM_NO_MEMORY, "no memory to transform a layer's weights");
#define PACK(axes_, taps_, patch_)                                                                                     \
    if (form.axes == axes_ && form.taps == taps_ && form.patch == patch_)                                              \
        pack_panels(layout, weights, transformed, pitch, axes_ == 2 ? taps_ : 1, taps_);
    BM_FOR_EACH_WINOGRAD_FORM(PACK)
    free(transformed);
    return BM_OK;
}
