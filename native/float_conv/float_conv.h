// Float convolution, which also runs GEMM as a convolution with no spatial axes. pack.c writes the form below once.
// plan.c cuts each input shape into regions (staging/regions.h), and hands jobs to the tiles of tiles.c.
// A depthwise layer has a plan and tiles of its own (depthwise.h).
//
//   bm_float_layout
//   bias      [group][padded channels]
//   weights   [group][panel][depth][the panel's channels], float16 or float32
//
// A panel is one tile wide, except that a group's last is only as many vectors as it needs. Groups that are no
// wider than a vector, as in a depthwise layer or ResNeXt, would leave most of a tile idle. They are packed side by
// side as one group, and each lane picks its own group's input. Every sum is one chain of FMAs in order of depth,
// whatever the tile, so its bits do not depend on the instruction set.
#pragma once

#include "base/packed.h"
#include "simd/isa.h"

typedef struct {
    bm_packed_header header;
    bm_float_conv_options options;
    int lanes_per_group; // where groups lie side by side; otherwise 0
    int64_t groups, depth, channels, padded_channels, panel_channels, panels; // all but the first are for one group
    int64_t bias_at, weights_at, bytes;
} bm_float_layout;

// Some panels of one group, for a run of pixels.
typedef struct {
    const bm_float_conv_options *options;
    const uint8_t *input;           // float32, at the first channel that the panels read
    const int32_t *pixel_offsets;   // bytes from `input` to each pixel's window
    const int32_t *segment_offsets; // bytes from a window's start to each run of `segment_length` inputs
    int64_t pixels, segments, segment_length;
    const uint8_t *weights;
    int64_t channels;
    const float *bias, *addend;
    float *output;
    bm_activation activation;
} bm_float_job;

typedef void bm_float_kernel(const bm_float_job *job);

typedef struct {
    bm_float_kernel *half_weights, *float_weights, *groups_within_vectors, *one_group_per_vector;
    // For panels that were packed for vectors twice as wide, and so are 8 of this set's vectors: see plan.c.
    bm_float_kernel *one_row_of_wide_panels;
} bm_float_kernels;

BM_DECLARE_KERNELS(bm_float_kernels, bm_float);
