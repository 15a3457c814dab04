// A float product with very few columns, such as the last layer of a ranker. The usual tile gives each lane a column of
// its own, and would leave most lanes idle. Here the lanes share one sum instead, in a way that is the same on every
// CPU. narrow_product.c shares the rows among threads, and narrow_product_kernel.c computes them.
#pragma once

#include "simd/isa.h"

typedef struct {
    void (*multiply)(const float *x, const float *weights, const float *bias, float *y, int64_t rows, int64_t depth,
                     int64_t columns);
} bm_narrow_product_kernels;

BM_DECLARE_KERNELS(bm_narrow_product_kernels, bm_narrow_product);
