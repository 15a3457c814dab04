// dense_outliers: keeps dense weights of any size as bytes without VNNI, by setting the large inputs aside. plan.c
// splits each staged region with this kernel, and the tiles read the result.
//
// vi_pairs (x86's vpmaddubsw) adds products in 16 bits. Such a sum cannot overflow while its inputs add up to at most
// 32767 divided by the largest weight, and after a ReLU most inputs are far below that limit. So a run of 4 or 8 steps
// can share one 16-bit sum before it is added to the 32-bit one. The inputs that would take a run past the limit are
// outliers: they become zeros in the input, and go on a list that the tiles multiply separately.
//
// With a largest weight of 127, the limit is 258. Say that a run of four steps puts the inputs (10, 0), (30, 5),
// (200, 90) and (0, 12) into one sum. Setting the 90 aside leaves 257, so the run has one outlier.
//
// A region with too many outliers is widened to 16-bit inputs instead, which is slower but needs no limit. The sums are
// exact either way: the input's values decide only the speed.
#pragma once

#include "base/compiler.h"
#include "simd/isa.h"

// How a layer's input is split. Outliers are listed by unit, which is one group's channels of one pixel.
typedef struct {
    int64_t unit_steps;
    uint64_t unit_reciprocal; // 2^32 over a unit's bytes, rounded up
    int32_t limit;            // the most that the inputs of one 16-bit sum may add up to
    uint8_t flip;             // xored into each source byte
    // Costs that choose the length of a run, in instructions for one step and one vector of weights:
    float outlier_cost; // to add an outlier
    float search_cost;  // to look for them, if there are any
    float run_cost;     // to set up for runs of several steps
} bm_outlier_rule;

// The bytes taken out of one step, with zeros for those that stayed. Alone, they are within the limit.
typedef struct {
    int32_t unit, step; // the step is counted within the unit
    uint32_t bytes;
} bm_outlier;

typedef struct {
    int run;                      // the steps that share a 16-bit sum, or 0 if the input is widened
    const uint8_t *input;         // without outliers; if widened, a step is its even bytes as words, then its odd ones
    const int32_t *first_outlier; // for each unit, and one past the last; NULL if there are no outliers
    const bm_outlier *outliers;
    bm_outlier_rule rule;
} bm_split_input;

enum { BM_SPLIT_HEAD_BYTES = 2 * BM_CACHE_LINE };

BM_INLINE int64_t bm_unit_at(const bm_outlier_rule *rule, uint64_t unit_offset) {
    return unit_offset * rule->unit_reciprocal >> 32;
}

BM_INLINE int64_t bm_split_input_bytes(const bm_outlier_rule *rule, int64_t bytes) {
    return BM_SPLIT_HEAD_BYTES + 2 * bm_round_up(bytes, BM_CACHE_LINE) + bytes / rule->unit_steps + 4;
}

// Splits whole units. `split` is the start of bm_split_input_bytes of scratch.
typedef void bm_outlier_kernel(const bm_outlier_rule *rule, const uint8_t *source, int64_t bytes,
                               bm_split_input *split);

BM_DECLARE_KERNELS(bm_outlier_kernel, bm_outliers);
