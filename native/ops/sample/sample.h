// Reading a channels-last float32 image at positions that are data: the points of a grid, or the bins of some boxes.
// Each output pixel is made from a list of taps, and only pixels inside the image ever get into such a list.
#pragma once

#include "bytemill.h"
#include "simd/isa.h"

typedef struct {
    int64_t offset; // in floats
    float weight;
} bm_tap;

// The taps of a grid's point along one axis.
static inline int bm_taps_along(bm_interpolation interpolation) {
    return interpolation == BM_CUBIC ? 4 : interpolation == BM_LINEAR ? 2 : 1;
}

// The most taps that one bin can have along an axis of `size`.
static inline int64_t bm_most_bin_taps(const bm_roi_options *options, int64_t size) {
    return options->mode != BM_ROI_POOL && options->samples ? 2 * options->samples : 4 * size + 16;
}

typedef struct {
    // Points `start` to `end`, counted through all images.
    void (*points)(const bm_grid_sample_options *options, const float *x, const float *grid, float *y, int64_t start,
                   int64_t end);
    // One row of one box's bins. `taps` has room for `bm_most_bin_taps` of both axes.
    void (*bins)(const bm_roi_options *options, const float *image, const float box[4], int64_t row, bm_tap *taps,
                 float *y);
} bm_sample_kernels;

BM_DECLARE_KERNELS(bm_sample_kernels, bm_sample);
