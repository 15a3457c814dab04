// Products of matrices that are both data, read and written where they lie, and products with weights of a few bits.
// batched.c cuts them into jobs, and
// batched_kernel.c computes one.
#pragma once

#include "base/compiler.h"
#include "matmul/matrices.h"
#include "simd/isa.h"

enum {
    // The rows of a panel. So many products of 9-bit integers still add up exactly in float32: 256 * 255^2 < 2^24.
    BM_MATMUL_DEPTH = 256,
};

// Some rows and columns of one product. The pointers are at the first of those.
typedef struct {
    const bm_matmul_options *options;
    const float *a, *b;
    const uint8_t *integers; // with `bits`, these and their scales stand for b
    const float *scales;
    float *y;
    int64_t rows, columns;
    float *panel; // scratch of [BM_MATMUL_DEPTH][BM_MATMUL_WIDTH]
} bm_matmul_job;

// The bytes of one panel of integers, and the floats of its scales and zero points.
static inline int64_t bm_panel_bytes(const bm_matmul_options *options) {
    return bm_round_up(options->depth, options->block) * options->bits / 8 * BM_MATMUL_WIDTH;
}

static inline int64_t bm_panel_scales(const bm_matmul_options *options) {
    return bm_divide_up(options->depth, options->block) * 2 * BM_MATMUL_WIDTH;
}

typedef struct {
    void (*multiply)(const bm_matmul_job *job);
} bm_matmul_kernels;

BM_DECLARE_KERNELS(bm_matmul_kernels, bm_matmul);
