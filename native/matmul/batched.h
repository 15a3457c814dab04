// Products of matrices that are both data, read and written where they lie. batched.c cuts them into jobs, and
// batched_kernel.c computes one.
#pragma once

#include "matmul/matrices.h"
#include "simd/isa.h"

enum {
    BM_MATMUL_WIDTH = 64, // the widest tile
    // The rows of a panel. So many products of 9-bit integers still add up exactly in float32: 256 * 255^2 < 2^24.
    BM_MATMUL_DEPTH = 256,
};

// Some rows and columns of one product. The pointers are at the first of those.
typedef struct {
    const bm_matmul_options *options;
    const float *a, *b;
    float *y;
    int64_t rows, columns;
    float *panel; // scratch of [BM_MATMUL_DEPTH][BM_MATMUL_WIDTH]
} bm_matmul_job;

typedef struct {
    void (*multiply)(const bm_matmul_job *job);
} bm_matmul_kernels;

BM_DECLARE_KERNELS(bm_matmul_kernels, bm_matmul);
