// GridSample. Threads share the points, counted through all images.
#include "ops/sample/taps.h"

// The taps of a grid's point along one axis.
BM_INLINE int taps_along(bm_interpolation interpolation) {
    return interpolation == BM_CUBIC ? 4 : interpolation == BM_LINEAR ? 2 : 1;
}

// The pixel that stands in for one outside the image, or -1 for a zero.
static int64_t padded_pixel(const bm_grid_sample_options *options, int64_t at, int64_t size) {
    if (options->padding == BM_PAD_ZEROS || !size) return -1;
    if (options->padding == BM_PAD_BORDER || size == 1) return bm_clamp(at, 0, size - 1);
    // The mirrors stand at the centres of the outer pixels if corners are aligned, and otherwise at their edges.
    const int64_t period = options->align_corners ? 2 * size - 2 : 2 * size, phase = (at % period + period) % period;
    return phase < size ? phase : period - phase - !options->align_corners;
}

BM_INLINE int taps_of_point(const bm_grid_sample_options *options, bm_interpolation interpolation, float position,
                            int64_t size, int64_t stride, bm_tap taps[4]) {
    if (!options->in_pixels)
        position = options->align_corners ? (position + 1) / 2 * (size - 1) : ((position + 1) * size - 1) / 2;
    position = position > 0x1p50f ? 0x1p50f : position > -0x1p50f ? position : -0x1p50f; // NaN lies far outside
    const float whole = interpolation == BM_NEAREST ? rintf(position) : floorf(position);
    const float after = position - whole, before = 1 - after, a = -0.75f;
    float weights[4] = {1};
    if (interpolation == BM_LINEAR) weights[0] = before, weights[1] = after;
    if (interpolation == BM_CUBIC) {
        weights[0] = a * after * before * before, weights[1] = ((a + 2) * after - (a + 3)) * after * after + 1;
        weights[3] = a * before * after * after, weights[2] = ((a + 2) * before - (a + 3)) * before * before + 1;
    }
    const int64_t first = (int64_t)whole - (interpolation == BM_CUBIC);
    const int side = taps_along(interpolation);
    if (first >= 0 && first + side <= size) {
        BM_UNROLLED (k, side) taps[k] = (bm_tap){(first + k) * stride, weights[k]};
        return side;
    }
    int count = 0;
    for (int k = 0; k < side; k++) {
        int64_t at = first + k;
        if (at < 0 || at >= size) at = padded_pixel(options, at, size);
        if (at >= 0) taps[count++] = (bm_tap){at * stride, weights[k]};
    }
    return count;
}

BM_INLINE void blend_point(const float *x, bm_tap along[3][4], const int counts[3], int64_t channels, float *y) {
    bm_tap taps[MOST_TAPS];
    int count = 0;
    for (int k = 0; k < counts[2]; k++)
        _Pragma("GCC unroll 2") for (int j = 0; j < counts[1]; j++)
            _Pragma("GCC unroll 2") for (int i = 0; i < counts[0]; i++) taps[count++] =
                (bm_tap){along[2][k].offset + along[1][j].offset + along[0][i].offset,
                         along[2][k].weight * along[1][j].weight * along[0][i].weight};
    combine(x, taps, count, channels, false, false, 0, y);
}

BM_INLINE void points_of(const bm_grid_sample_options *options, int axes, bm_interpolation interpolation,
                         const bm_op_task *task) {
    const float *x = task->inputs[0], *grid = task->inputs[1];
    const int64_t start = task->first, end = task->end;
    int64_t strides[4] = {options->channels}; // in the grid's order, which has the last axis first
    BM_UNROLLED (i, 3) strides[i + 1] = strides[i] * options->sizes[2 - i];
    x += start / options->points * strides[3];
    for (int64_t point = start, in_image = start % options->points; point < end; point++, in_image++) {
        if (in_image == options->points) in_image = 0, x += strides[3];
        bm_tap along[3][4];
        int counts[3];
        BM_UNROLLED (i, 3) {
            along[i][0] = (bm_tap){0, 1}, counts[i] = 1;
            if (i < axes)
                counts[i] = taps_of_point(options, interpolation, grid[point * axes + i], options->sizes[2 - i],
                                          strides[i], along[i]);
        }
        float *pixel = (float *)task->output + point * options->channels;
        if (axes == 2 && counts[0] == 2 && counts[1] == 2) // the usual case, with its loops unrolled
            blend_point(x, along, (int[]){2, 2, 1}, options->channels, pixel);
        else
            blend_point(x, along, counts, options->channels, pixel);
    }
}

static void sample_points(const void *fields, const bm_op_task *task) {
    const bm_grid_sample_options *options = fields;
    if (options->axes == 2 && options->interpolation == BM_LINEAR)
        points_of(options, 2, BM_LINEAR, task);
    else
        points_of(options, options->axes, options->interpolation, task);
}

BM_PLANNER(bm_grid_sample_plan, bm_grid_sample_options) {
    const int64_t points = options->batch * options->points;
    const double taps = points * pow(taps_along(options->interpolation), options->axes);
    const bm_operator op = sampling(sample_points, points, taps, options->channels);
    return bm_plan_operator(&op, options, sizeof *options, created);
}
