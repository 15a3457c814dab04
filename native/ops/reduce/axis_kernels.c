// Element i of an axis goes to partial result i % PARTS, and then the upper half of the partial results is combined
// into the lower half until one is left. Every kernel here keeps that order, so a sum depends neither on the vectors'
// width nor on the sizes of the other axes. The length is never zero.
#include "ops/reduce/axis.h"

#include "simd/lanes.h"

#include <math.h>

enum { PARTS = 32, PART_VECTORS = PARTS / LANES, SHORT_ROW = 12, TINY_ROW = 5 };

// A mean is a sum until its last step.
#define WITH_CONSTANT_KIND(function, ...)                                                                              \
    (kind == BM_REDUCE_MAX       ? function(BM_REDUCE_MAX, __VA_ARGS__)                                                \
     : kind == BM_REDUCE_MIN     ? function(BM_REDUCE_MIN, __VA_ARGS__)                                                \
     : kind == BM_REDUCE_PRODUCT ? function(BM_REDUCE_PRODUCT, __VA_ARGS__)                                            \
                                 : function(BM_REDUCE_SUM, __VA_ARGS__))

// All bits set is a NaN, so one in either operand stays.
BM_INLINE vf combined(bm_reduction kind, vf a, vf b) {
    if (kind == BM_REDUCE_MAX) return (vf)((vi)vf_max(b, a) | (b != b));
    if (kind == BM_REDUCE_MIN) return (vf)((vi)vf_min(b, a) | (b != b));
    return kind == BM_REDUCE_PRODUCT ? a * b : a + b;
}

BM_INLINE float reduce_row(bm_reduction kind, const float *x, int64_t length) {
    const float neutral = kind == BM_REDUCE_MAX       ? -INFINITY
                          : kind == BM_REDUCE_MIN     ? INFINITY
                          : kind == BM_REDUCE_PRODUCT ? 1
                                                      : -0.0f;
    vf parts[PART_VECTORS];
    BM_UNROLLED (i, PART_VECTORS) parts[i] = vf_splat(neutral);
    int64_t at = 0;
    for (; at + PARTS <= length; at += PARTS)
        BM_UNROLLED (i, PART_VECTORS) parts[i] = combined(kind, parts[i], vf_load(x + at + i * LANES));
    if (at < length)
        BM_UNROLLED (i, PART_VECTORS)
            parts[i] = combined(kind, parts[i], vf_load_or(x, at + i * LANES, length, vf_splat(neutral)));
    BM_UNROLLED (round, bm_log2(PART_VECTORS))
        BM_UNROLLED (i, PART_VECTORS >> (round + 1))
            parts[i] = combined(kind, parts[i], parts[i + (PART_VECTORS >> (round + 1))]);
    BM_UNROLLED (round, bm_log2(LANES))
        parts[0] = combined(kind, parts[0], vf_swap_lanes(parts[0], LANES >> (round + 1)));
    return parts[0][0];
}

BM_INLINE void reduce_long_rows(bm_reduction kind, const float *x, float *y, int64_t rows, int64_t length) {
    for (int64_t row = 0; row < rows; row++) y[row] = reduce_row(kind, x + row * length, length);
}

BM_INLINE void combine_into(bm_reduction kind, float *parts, const float *x, int count) {
    int at = 0;
    for (; at + LANES <= count; at += LANES) vf_store(parts + at, combined(kind, vf_load(parts + at), vf_load(x + at)));
    for (; at < count; at++) parts[at] = combined(kind, vf_splat(parts[at]), vf_splat(x[at]))[0];
}

// `parts` is [count, width]. The results are left in its first row.
BM_INLINE void fold(bm_reduction kind, float *parts, int count, int width) {
    for (int half = PARTS / 2; half; half /= 2)
        if (count > half) combine_into(kind, parts, parts + half * width, (count - half) * width), count = half;
}

BM_INLINE void reduce_strip(bm_reduction kind, const float *x, float *y, int64_t length, int64_t inner, int width) {
    _Alignas(64) float parts[PARTS * BM_AXIS_STRIP];
    const int step = inner == width ? PARTS : 1; // whole rows lie together, so many of them act as one
    for (int64_t at = 0; at < length; at += step) {
        const int count = bm_min(step, length - at) * width;
        if (at < PARTS)
            memcpy(parts + at * width, x + at * inner, count * sizeof *x);
        else
            combine_into(kind, parts + at % PARTS * width, x + at * inner, count);
    }
    fold(kind, parts, bm_min(length, PARTS), width);
    memcpy(y, parts, width * sizeof *y);
}

// Rows that would leave most lanes idle are turned into columns.
BM_INLINE void reduce_short_rows(bm_reduction kind, const float *x, float *y, int64_t rows, int length) {
    _Alignas(64) float parts[SHORT_ROW * BM_AXIS_STRIP];
    for (int64_t first = 0; first < rows; first += BM_AXIS_STRIP) {
        const int width = bm_min(BM_AXIS_STRIP, rows - first);
        for (int i = 0; i < length; i++)
            for (int row = 0; row < width; row++) parts[i * width + row] = x[(first + row) * length + i];
        fold(kind, parts, length, width);
        memcpy(y + first, parts, width * sizeof *y);
    }
}

static void divide(float *y, int64_t count, float divisor) {
    for (int64_t at = 0; at < count; at += LANES)
        vf_store_within(y, at, count, vf_load_or(y, at, count, (vf){0}) / divisor);
}

static void reduce_rows(bm_reduction kind, const float *x, float *y, int64_t rows, int64_t length) {
    if (length <= SHORT_ROW)
        WITH_CONSTANT_KIND(reduce_short_rows, x, y, rows, length);
    else
        WITH_CONSTANT_KIND(reduce_long_rows, x, y, rows, length);
    if (kind == BM_REDUCE_MEAN) divide(y, rows, length);
}

static void reduce_columns(bm_reduction kind, const float *x, float *y, int64_t length, int64_t inner, int width) {
    WITH_CONSTANT_KIND(reduce_strip, x, y, length, inner, width);
    if (kind == BM_REDUCE_MEAN) divide(y, width, length);
}

// Finding the extreme and then its place is two quick passes, where following both would be one slow one.
static int64_t find_in_row(const bm_top_options *options, const float *x) {
    const int64_t length = options->axis.length, step = options->prefers_last ? -LANES : LANES;
    if (length <= TINY_ROW && !options->prefers_last) { // a scalar loop beats the shuffles of a vector
        int place = 0;
        const float sign = options->largest ? 1 : -1;
        for (int i = 1; i < length; i++)
            place += (i - place) * (!(sign * x[i] <= sign * x[place]) & (x[place] == x[place]));
        return place;
    }
    const float best = options->largest ? reduce_row(BM_REDUCE_MAX, x, length) : reduce_row(BM_REDUCE_MIN, x, length);
    for (int64_t at = options->prefers_last ? (length - 1) / LANES * LANES : 0; at >= 0 && at < length; at += step) {
        const vf values = vf_load_or(x, at, length, (vf){0});
        const uint32_t found =
            vi_test((values == best) | (values != values), vi_lane_numbers() < (int32_t)bm_min(length - at, LANES));
        if (found) return at + (options->prefers_last ? 31 - __builtin_clz(found) : __builtin_ctz(found));
    }
    return 0; // the caller changed the input meanwhile
}

static void find_in_columns(const bm_top_options *options, const float *x, int64_t *y, int width) {
    const int32_t length = options->axis.length, flip = options->largest ? 0 : INT32_MIN;
    vf best[BM_AXIS_STRIP / LANES];
    vi places[BM_AXIS_STRIP / LANES];
    for (int32_t step = 0; step < length; step++) {
        const int32_t place = options->prefers_last ? length - 1 - step : step;
        for (int i = 0; i * LANES < width; i++) {
            const vf values = (vf)((vi)vf_load_or(x + place * options->axis.inner, i * LANES, width, (vf){0}) ^ flip);
            if (!step) best[i] = values, places[i] = vi_splat(place);
            const vi wins = ~(values <= best[i]) & (best[i] == best[i]);
            best[i] = vf_select(wins, values, best[i]), places[i] = vi_select(wins, vi_splat(place), places[i]);
        }
    }
    for (int i = 0; i < width; i++) y[i] = places[i / LANES][i % LANES];
}

const bm_axis_kernels BM_FOR_THIS_ISA(bm_axis_kernels) = {reduce_rows, reduce_columns, find_in_row, find_in_columns};
