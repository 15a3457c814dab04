// Embedding bags, which pick rows of a table and reduce each bag of them to one row. plan.c shares the bags among
// threads. The kernel keeps a strip of one bag's result in registers, and prefetches the rows of the indices that come
// next.
#pragma once

#include "bytemill.h"
#include "simd/isa.h"

typedef struct {
    bm_bag_options options;
    int64_t row_bytes, bag_length; // the length is for bags without offsets
    const uint8_t *table;
    const int64_t *indices, *offsets; // `offsets` and `weights` may be NULL
    const float *weights;
    float *output;
} bm_bag_job;

typedef struct {
    // For each row format, computes bags [first, end). Returns false at an index outside the table, or at an offset
    // that goes back or past the indices, and follows neither.
    bool (*reduce[BM_ROWS_4_BITS + 1])(const bm_bag_job *job, int64_t first, int64_t end);
} bm_bag_kernels;

BM_DECLARE_KERNELS(bm_bag_kernels, bm_bag);
