// Float32 kernels that combine the elements of an axis, and have no packed weights. plan.c shares their rows among
// threads, and never a part of one row, so each sum keeps its order.
#pragma once

#include "simd/isa.h"

typedef struct {
    void (*softmax)(const float *x, float *y, int64_t width);
    void (*extent)(const float *x, int64_t count, float low_and_high[2]);
} bm_reduction_kernels;

BM_DECLARE_KERNELS(bm_reduction_kernels, bm_reduction_kernels);
