// Float32 kernels that combine the elements of an axis, and have no packed weights. plan.c shares their rows among
// threads, and never a part of one row, so each sum keeps its order.
#pragma once

#include "simd/isa.h"

typedef struct {
    void (*extent)(const float *x, int64_t count, float low_and_high[2]);
} bm_reduction_kernels;

BM_DECLARE_KERNELS(bm_reduction_kernels, bm_reduction_kernels);

// The output must not overlap the input.
typedef void bm_softmax_kernel(const float *x, float *y, int64_t rows, int64_t width);

typedef struct {
    bm_softmax_kernel *plain, *logarithm;
} bm_softmax_kernels;

BM_DECLARE_KERNELS(bm_softmax_kernels, bm_softmax);
