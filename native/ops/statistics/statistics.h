// The statistics that normalize a channels-last image. Applying them is left to an elementwise map, which can take in
// whatever follows. Each lane sums one column in order, so the width of a vector changes no result.
#pragma once

#include "simd/isa.h"

enum { BM_STATISTICS_SLACK = 16 }; // elements after each array in scratch, so that kernels can move whole vectors

typedef struct {
    // Adds each column's elements to `sums`, and their squares to `squares`.
    void (*add_moments)(const float *x, int64_t rows, int64_t width, double *sums, double *squares);
    // For one pixel. `padded` has before + channels + after floats, and is zero outside the channels.
    void (*nearby_squares)(const float *x, int64_t channels, int64_t before, int64_t after, float *padded, float *y);
} bm_statistics_kernels;

BM_DECLARE_KERNELS(bm_statistics_kernels, bm_statistics);
