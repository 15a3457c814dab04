// Float depthwise convolution. It does so little with each input that staging a copy would take as long as the sums, so
// its tiles read the input where it is. plan.c lists the pixels that a tile reads, with zeros in
// place of the padding, and tiles.c then walks the channels.
//
// A tile is 7 or 8 neighbouring outputs of one line. Their windows overlap, so each kernel row is a "run" of pixels
// that are loaded once: 8 outputs of a 3x3 window take 3 runs of 10. Windows with no tile of their own, such as dilated
// ones, take each tap as a run.
#pragma once

#include "conv/float/layout.h"

enum { BM_MOST_DEPTHWISE_COLUMNS = 8, BM_MOST_RUN_TAPS = 7 };

typedef struct {
    const bm_float_layout *layout;
    const float *const *pixels; // [run][pixel]
    int64_t runs;
    int64_t tiles, tile_step; // each further tile reads the same pixels, this many floats on
    int columns;              // the outputs that exist, at the end of a line
    const float *next;        // where the second tile's last run starts, roughly
    bm_outputs outputs;
} bm_float_depthwise_job;

typedef void bm_float_depthwise_kernel(const bm_float_depthwise_job *job);

typedef struct {
    // By the taps in a run, the stride, and whether the tile has 8 columns. NULL where there is none.
    bm_float_depthwise_kernel *tiles[BM_MOST_RUN_TAPS + 1][3][2];
} bm_float_depthwise_kernels;

BM_DECLARE_KERNELS(const bm_float_depthwise_kernels, bm_float_depthwise);
