// Sequence pooling, which reduces each run of rows to one row. plan.c checks the offsets and shares the sequences among
// threads. The kernel keeps a strip of one sequence's result in registers while it walks that sequence's rows.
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

// Whether the `sequences` + 1 offsets run from 0 to `rows` without going back.
bm_status bm_check_offsets(const int64_t *offsets, int64_t sequences, int64_t rows, bm_isa isa);
