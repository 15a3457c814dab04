// The passes over one query's scores, which turn them into weights. They cover whole runs of SUMS keys, and a total has
// SUMS partial sums, so the vector's width never shows in the bits.
#pragma once

#include "simd/exponential.h"
#include "simd/lanes.h"

#include <math.h>

enum { SUMS = 16 };

// Keys count from the start of their block.
typedef struct {
    float *scores;
    const float *bias; // or NULL
    int64_t biased;    // how many keys have a bias
    int64_t seen_first, seen_end;
    float scale, fill;
    bool has_fill;
} score_row;

BM_INLINE vf mask_vector(const score_row *row, int64_t key, bool has_bias, bool is_edge) {
    vf score = vf_load(row->scores + key) * row->scale;
    if (has_bias) {
        const vf bias = is_edge ? vf_load_or(row->bias, key, row->biased, (vf){0}) : vf_load(row->bias + key);
        score = row->has_fill ? vf_select(bias == INFINITY, vf_splat(row->fill), score + bias) : score + bias;
    }
    if (is_edge) {
        const vi keys = vi_lane_numbers() + (int32_t)key;
        score =
            vf_select((keys >= (int32_t)row->seen_first) & (keys < (int32_t)row->seen_end), score, vf_splat(-INFINITY));
    }
    vf_store(row->scores + key, score);
    return score;
}

// Scales the scores of keys [first, end), adds the bias, hides the keys that are not seen, and returns the highest.
BM_INLINE float mask_scores(score_row row, int64_t first, int64_t end, bool has_bias) {
    vf highest[2] = {vf_splat(-INFINITY), vf_splat(-INFINITY)};
    int64_t key = first;
    for (; key < bm_min(row.seen_first, end); key += LANES)
        highest[0] = vf_max(mask_vector(&row, key, has_bias, true), highest[0]);
    for (; key + 2 * LANES <= row.seen_end; key += 2 * LANES)
        BM_UNROLLED (i, 2) highest[i] = vf_max(mask_vector(&row, key + i * LANES, has_bias, false), highest[i]);
    for (; key < end; key += LANES) highest[1] = vf_max(mask_vector(&row, key, has_bias, true), highest[1]);
    return vf_highest(vf_max(highest[0], highest[1]))[0];
}

// exp(x) for x up to 0. Weights below 2^-64 cannot change a float32 sum that holds a 1. They become zeros, since their
// products could be denormal, which is slow.
BM_INLINE vf weight_of(vf x) {
    const vf power = x * 0x1.715476p0f; // log2(e)
    return (vf)((vi)vf_exp2(vf_max(vf_splat(-100), power)) & ~(power < -64.0f));
}

// The same within 1e-4 of itself, and zero below 2^-31, for weights that will be rounded to 16 bits. The power of two
// is 2^96 too small and the series as much too large, so that the lowest power has an exponent of zero, and is zero.
BM_INLINE vf rough_weight_of(vf x) {
    const vf log2_e = vf_splat(0x1.715476p0f), shift = vf_splat(0x1.8p23f + 31);
    const vf bounded = vf_max(vf_splat(-21.5f), x), shifted = vf_fma(bounded, log2_e, shift);
    const vf fraction = vf_fma(bounded, log2_e, shift - shifted);
    vf series = vf_splat(0.0551716691f * 0x1p96f); // a minimax fit on [-1/2, 1/2]
    const float coefficients[] = {0.242611122f, 0.693260985f, 0.999928074f};
    BM_UNROLLED (i, 3) series = vf_fma(series, fraction, vf_splat(coefficients[i] * 0x1p96f));
    return series * (vf)((vu)shifted << 23);
}

// Replaces the scores by their weights, and returns the total. With `value_scales`, the weights are rough, and are
// stored times those scales.
BM_INLINE float weigh_scores(float *scores, int64_t first, int64_t end, float highest, const float *value_scales) {
    vf sums[SUMS / LANES] = {0};
    for (int64_t key = first; key < end; key += SUMS)
        BM_UNROLLED (i, SUMS / LANES) {
            const int64_t at = key + i * LANES;
            const vf gap = vf_load(scores + at) - highest,
                     weight = value_scales ? rough_weight_of(gap) : weight_of(gap);
            vf_store(scores + at, value_scales ? weight * vf_load(value_scales + at) : weight);
            sums[i] += weight;
        }
    return vf_fold_sums(sums, SUMS)[0];
}
