// Float32 kernels that reduce one axis of a tensor [outer, length, inner]. "Rows" is the case of inner = 1, in which
// the elements of one result lie together. In "columns" each lane has a result of its own.
#pragma once

#include "bytemill.h"
#include "simd/isa.h"

// The most columns that one call takes.
enum { BM_AXIS_STRIP = 128 };

typedef struct {
    void (*reduce_rows)(bm_reduction kind, const float *x, float *y, int64_t rows, int64_t length);
    void (*reduce_columns)(bm_reduction kind, const float *x, float *y, int64_t length, int64_t inner, int width);
    int64_t (*find_in_row)(const bm_top_options *options, const float *x);
    void (*find_in_columns)(const bm_top_options *options, const float *x, int64_t *y, int width);
} bm_axis_kernels;

// The lowest and the highest of zero and the elements, NaN left out.
typedef void bm_extent_kernel(const float *x, int64_t count, float low_and_high[2]);

BM_DECLARE_KERNELS(const bm_axis_kernels, bm_axis_kernels);
BM_DECLARE_KERNELS(bm_extent_kernel, bm_extent);
