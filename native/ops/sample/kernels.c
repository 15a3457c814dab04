// Each lane is one channel, and taps are taken in order, so the width of a vector changes no result.
#include "ops/sample/sample.h"

#include "simd/simd.h"

#include <math.h>

enum { MOST_TAPS = 64, BLOCK_VECTORS = 4 };

// The last of the vectors has `lanes`. The result starts from `initial`, or from what y holds if `continues`.
BM_INLINE void combine_block(const float *x, const bm_tap *taps, int count, int vectors, int lanes, bool highest,
                             bool continues, float initial, float *y) {
    vf results[BLOCK_VECTORS];
    BM_UNROLLED (v, vectors) results[v] = continues ? vf_load_lanes(y + v * LANES, lanes) : vf_splat(initial);
    _Pragma("GCC unroll 4") for (int k = 0; k < count; k++) {
        BM_UNROLLED (v, vectors) {
            const vf term = taps[k].weight * vf_load_lanes(x + taps[k].offset + v * LANES, lanes);
            results[v] = highest ? vf_maximum(results[v], term) : results[v] + term;
        }
    }
    BM_UNROLLED (v, vectors) vf_store_lanes(y + v * LANES, results[v], lanes);
}

// The sum, or the highest, of the weighted pixels.
BM_INLINE void combine(const float *x, const bm_tap *taps, int count, int64_t channels, bool highest, bool continues,
                       float initial, float *y) {
#define BLOCK(vectors, lanes) combine_block(x + at, taps, count, vectors, lanes, highest, continues, initial, y + at)
    int64_t at = 0;
    for (; at + BLOCK_VECTORS * LANES <= channels; at += BLOCK_VECTORS * LANES) BLOCK(BLOCK_VECTORS, LANES);
    for (; at + LANES <= channels; at += LANES) BLOCK(1, LANES);
    switch (channels - at) {
    case 0:
        break;
    case 1:
        BLOCK(1, 1);
        break;
    case 3:
        BLOCK(1, 3);
        break;
    default:
        BLOCK(1, channels - at);
    }
}

// ---- Grids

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
    const int side = bm_taps_along(interpolation);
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
                         const float *x, const float *grid, float *y, int64_t start, int64_t end) {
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
        float *pixel = y + point * options->channels;
        if (axes == 2 && counts[0] == 2 && counts[1] == 2) // the usual case, with its loops unrolled
            blend_point(x, along, (int[]){2, 2, 1}, options->channels, pixel);
        else
            blend_point(x, along, counts, options->channels, pixel);
    }
}

static void points(const bm_grid_sample_options *options, const float *x, const float *grid, float *y, int64_t start,
                   int64_t end) {
    if (options->axes == 2 && options->interpolation == BM_LINEAR)
        points_of(options, 2, BM_LINEAR, x, grid, y, start, end);
    else
        points_of(options, options->axes, options->interpolation, x, grid, y, start, end);
}

// ---- Boxes

// One bin along one axis.
typedef struct {
    bm_tap *taps;
    int64_t count;
    bool misses; // some of its samples lie outside the image, and count as zeros
} bin_axis;

// For an average, samples that share a pixel share its tap.
static void add_tap(bin_axis *bin, bool merges, int64_t offset, float weight) {
    for (int64_t k = bm_max(bin->count - 2, 0); merges && k < bin->count; k++) {
        if (bin->taps[k].offset == offset) {
            bin->taps[k].weight += weight;
            return;
        }
    }
    bin->taps[bin->count++] = (bm_tap){offset, weight};
}

static void align_bin(const bm_roi_options *options, float start, float end, int axis, int64_t index, int64_t stride,
                      bin_axis *bin) {
    const float shift = options->half_pixel ? 0.5f : 0;
    start = start * options->scale - shift, end = end * options->scale - shift;
    const float length = (options->half_pixel || end - start > 1 ? end - start : 1) / options->bins[axis];
    const int64_t samples = options->samples ? options->samples : (int64_t)ceilf(length), size = options->sizes[axis];
    const bool averages = options->mode == BM_ROI_AVERAGE;
    const float first = start + index * length, share = averages && samples > 0 ? 1.0f / samples : 1;
    // A box may be far larger than the image, so the samples that surely lie before it are not visited.
    const int64_t skipped =
        !options->samples && samples > 1 ? bm_max((int64_t)((-4 - first) / length * samples), 0) : 0;
    int64_t taken = 0;
    for (int64_t i = skipped; i < samples && 2 * taken < bm_most_bin_taps(options, size); i++) {
        const float position = first + (i + 0.5f) * length / samples;
        if (position > size && length > 0) break;
        if (position < -1 || position > size || !size) continue;
        const int64_t low = bm_clamp((int64_t)position, 0, size - 1), high = bm_min(low + 1, size - 1);
        const float after = low == high || position < 0 ? 0 : position - low;
        add_tap(bin, averages, low * stride, (1 - after) * share);
        add_tap(bin, averages, high * stride, after * share);
        taken++;
    }
    bin->misses = !taken || taken < samples;
}

static void pool_bin(const bm_roi_options *options, float start, float end, int axis, int64_t index, int64_t stride,
                     bin_axis *bin) {
    const int64_t first = (int64_t)roundf(start * options->scale), last = (int64_t)roundf(end * options->scale);
    const float length = (float)bm_max(last - first + 1, 1) / options->bins[axis];
    const int64_t stop = bm_min(first + (int64_t)ceilf((index + 1) * length), options->sizes[axis]);
    for (int64_t at = bm_max(first + (int64_t)(index * length), 0); at < stop; at++)
        add_tap(bin, false, at * stride, 1);
    bin->misses = !bin->count;
}

static void bins(const bm_roi_options *options, const float *image, const float box[4], int64_t row, bm_tap *room,
                 float *y) {
    const int64_t channels = options->channels;
    const bool highest = options->mode != BM_ROI_AVERAGE;
    __auto_type find = options->mode == BM_ROI_POOL ? pool_bin : align_bin;
    bin_axis down = {.taps = room};
    find(options, box[1], box[3], 0, row, options->sizes[1] * channels, &down);
    for (int64_t column = 0; column < options->bins[1]; column++, y += channels) {
        bin_axis across = {.taps = room + down.count};
        find(options, box[0], box[2], 1, column, channels, &across);
        const float initial = highest && !down.misses && !across.misses ? -INFINITY : 0;
        int64_t left = down.count * across.count, i = 0, j = 0;
        for (bool continues = false; left || !continues; continues = true) {
            bm_tap taps[MOST_TAPS];
            const int count = bm_min(left, MOST_TAPS);
            for (int k = 0; k < count; k++) {
                taps[k] =
                    (bm_tap){down.taps[j].offset + across.taps[i].offset, down.taps[j].weight * across.taps[i].weight};
                if (++i == across.count) i = 0, j++;
            }
            if (highest)
                combine(image, taps, count, channels, true, continues, initial, y);
            else
                combine(image, taps, count, channels, false, continues, initial, y);
            left -= count;
        }
    }
}

const bm_sample_kernels BM_FOR_THIS_ISA(bm_sample) = {points, bins};
