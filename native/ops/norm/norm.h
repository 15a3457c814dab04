// Normalizing each row of a float matrix on its own. plan.c shares the rows among threads, and kernels.c computes them.
#pragma once

#include "bytemill.h"
#include "simd/isa.h"

typedef struct {
    // `gain` and `bias` have one value for each column, or are NULL. `y` may be `x`.
    void (*normalize)(const bm_norm_options *options, const float *x, const float *gain, const float *bias, float *y,
                      int64_t rows);
} bm_norm_kernels;

BM_DECLARE_KERNELS(bm_norm_kernels, bm_norm);
