#include "norm/norm.h"
#include "simd/lanes.h"

#include <math.h>

enum { SUMS = 32 }; // partial sums of a row, on every CPU

typedef enum { VALUES, SIZES, SQUARES } term_kind;

BM_INLINE vf add_term(vf sum, vf value, term_kind kind) {
    return kind == SQUARES ? vf_fma(value, value, sum) : sum + (kind == SIZES ? (vf)((vi)value & INT32_MAX) : value);
}

// The sum of a term of each x - centre.
BM_INLINE float sum_row(const float *x, int64_t width, float centre, term_kind kind) {
    vf sums[SUMS / LANES] = {0};
    int64_t at = 0;
    for (; at + SUMS <= width; at += SUMS)
        BM_UNROLLED (i, SUMS / LANES) sums[i] = add_term(sums[i], vf_load(x + at + i * LANES) - centre, kind);
    if (at < width)
        BM_UNROLLED (i, SUMS / LANES)
            sums[i] = add_term(sums[i], vf_load_or(x, at + i * LANES, width, vf_splat(centre)) - centre, kind);
    return vf_fold_sums(sums, SUMS)[0];
}

// What the centred row is multiplied by.
BM_INLINE float factor_of(const bm_norm_options *options, const float *x, float centre) {
    const int64_t width = options->width;
    const float total = options->kind == BM_NORM_L1 ? sum_row(x, width, 0, SIZES) : sum_row(x, width, centre, SQUARES);
    switch (options->kind) {
    case BM_NORM_LAYER:
    case BM_NORM_RMS:
        return 1 / sqrtf(total / width + options->epsilon);
    case BM_NORM_L1:
        return total ? 1 / total : 0;
    case BM_NORM_L2:
        return total ? 1 / sqrtf(total) : 0;
    }
    return NAN;
}

BM_INLINE void scale_lanes(const float *x, const float *gain, const float *bias, float *y, int64_t at, int lanes,
                           float centre, float factor) {
    vf value = (vf_load_lanes(x + at, lanes) - centre) * factor;
    if (gain) value *= vf_load_lanes(gain + at, lanes);
    if (bias) value += vf_load_lanes(bias + at, lanes);
    vf_store_lanes(y + at, value, lanes);
}

// Each pass takes a few rows, because one row's passes wait for each other's totals.
static void normalize(const bm_norm_options *options, const float *x, const float *gain, const float *bias, float *y,
                      int64_t rows) {
    enum { TOGETHER = 4 };
    const int64_t width = options->width;
    for (int64_t first = 0; first < rows; first += TOGETHER) {
        const int count = bm_min(TOGETHER, rows - first);
        float centres[TOGETHER] = {0}, factors[TOGETHER];
        for (int i = 0; options->kind == BM_NORM_LAYER && i < count; i++)
            centres[i] = sum_row(x + i * width, width, 0, VALUES) / width;
        for (int i = 0; i < count; i++) factors[i] = factor_of(options, x + i * width, centres[i]);
        for (int i = 0; i < count; i++, x += width, y += width) {
            int64_t at = 0;
            for (; at + LANES <= width; at += LANES) scale_lanes(x, gain, bias, y, at, LANES, centres[i], factors[i]);
            if (at < width) scale_lanes(x, gain, bias, y, at, width - at, centres[i], factors[i]);
        }
    }
}

const bm_norm_kernels BM_FOR_THIS_ISA(bm_norm) = {normalize};
