// Max and average pooling. plan.c picks one of these kernels and shares the output pixels among threads. A kernel takes
// a strip of one output pixel's channels at a time, and keeps it in registers while it walks the window.
#pragma once

#include "bytemill.h"
#include "simd/isa.h"

typedef struct {
    bm_pool_options options;
    bm_extents extents;
    int64_t channels;
} bm_pool_shape;

// Computes output pixels [first, end), counted over the whole batch.
typedef void bm_pool_kernel(const bm_pool_shape *shape, const uint8_t *input, uint8_t *output, int64_t first,
                            int64_t end);

typedef struct {
    bm_pool_kernel *max_floats, *max_bytes, *average_floats, *average_bytes;
    bm_pool_kernel *average_bytes_wide; // for windows whose sum may pass int32
} bm_pool_kernels;

BM_DECLARE_KERNELS(bm_pool_kernels, bm_pool);
