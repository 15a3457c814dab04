// Reduces runs of rows. A strip of one sequence's result stays in registers while its rows are walked.
#pragma once

#include "bytemill.h"
#include "simd/isa.h"

typedef struct {
    // Whether the offsets never decrease.
    bool (*in_order)(const int64_t *offsets, int64_t sequences);
    // `offsets` and `output` start at the first of these sequences; `x` at row 0.
    void (*reduce)(const bm_sequence_pool_options *options, const float *x, const int64_t *offsets, int64_t sequences,
                   float *output);
} bm_sequence_pool_kernels;

BM_DECLARE_KERNELS(bm_sequence_pool_kernels, bm_sequence_pool);
