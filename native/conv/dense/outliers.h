// Keeps `vpmaddubsw` exact for weights of any size, from the side of the inputs. A 16-bit sum of products cannot
// overflow while its inputs add up to at most 32767 over the largest weight, and after a ReLU most inputs are far below
// that. So a run of several steps can share one 16-bit sum. Sifting takes the inputs that would overflow a run out of
// a box, and the tiles add those outliers separately. A box with too many is widened to 16 bits.
//
// The sums are exact whichever way a box goes: the inputs decide only the speed.
#pragma once

#include "base/compiler.h"
#include "simd/isa.h"

// What a box's input is cut into: a unit is one group's channels of one pixel.
typedef struct {
    int64_t unit_steps;
    uint64_t unit_reciprocal; // 2^32 over a unit's bytes, rounded up
    int32_t limit;            // on the inputs of one 16-bit sum
    uint8_t flip;             // xored into each source byte
    // In instructions for one step and one vector of weights:
    float outlier_cost; // to add an outlier
    float search_cost;  // to look for them, if there are any
    float run_cost;     // to set up for runs of several steps
} bm_sieve;

// Four bytes that are within the limit as a step of their own.
typedef struct {
    int32_t unit, step; // the step is counted within the unit
    uint32_t bytes;
} bm_outlier;

typedef struct {
    int run;                      // the steps that share a 16-bit sum, or 0 if the input is widened
    const uint8_t *input;         // widened, each step is its even bytes as words, then its odd ones
    const int32_t *first_outlier; // for each unit, and one past the last; NULL if there are no outliers
    const bm_outlier *outliers;
    bm_sieve sieve;
} bm_sifted;

enum { BM_SIFTED_HEAD_BYTES = 2 * BM_CACHE_LINE };

BM_INLINE int64_t bm_unit_at(const bm_sieve *sieve, uint64_t unit_offset) {
    return unit_offset * sieve->unit_reciprocal >> 32;
}

BM_INLINE int64_t bm_sifted_bytes(const bm_sieve *sieve, int64_t bytes) {
    return BM_SIFTED_HEAD_BYTES + 2 * bm_round_up(bytes, BM_CACHE_LINE) + bytes / sieve->unit_steps + 4;
}

typedef struct {
    // Sifts whole units. `sifted` is the start of bm_sifted_bytes of scratch.
    void (*sift)(const bm_sieve *sieve, const uint8_t *source, int64_t bytes, bm_sifted *sifted);
} bm_sift_kernels;

BM_DECLARE_KERNELS(bm_sift_kernels, bm_sift);
