// Sequence pooling, which reduces each run of rows to one row. plan.c shares the sequences among
// threads. The kernel keeps a strip of one sequence's result in registers while it walks that sequence's rows.
#pragma once

#include "bytemill.h"
#include "simd/isa.h"

typedef struct {
    // `offsets` and `output` start at the first of these sequences; `x` at row 0. Returns false at an offset that goes
    // back or past the rows.
    bool (*reduce)(const bm_sequence_pool_options *options, const float *x, const int64_t *offsets, int64_t sequences,
                   float *output);
} bm_sequence_pool_kernels;

BM_DECLARE_KERNELS(bm_sequence_pool_kernels, bm_sequence_pool);
