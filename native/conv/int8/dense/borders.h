// Lets the dense tiles skip the taps that lie in the padding. plan.c calls this once a region is staged.
//
// A region's pixels are sorted into rectangles whose windows have the same taps inside the input, and each rectangle
// runs on those taps alone. A 3x3 window on a 7x7 image gives five: the top row, the bottom row and the two sides take
// 6 taps each, and the 25 pixels in the middle take all 9. That is 369 taps in place of 441. At a large dilation, most
// taps are skipped. The padding is not zero, so each tap has a channel array of what it would have added to the sums.
#pragma once

#include "conv/int8/dense/dense.h"
#include "conv/staging/regions.h"

typedef struct {
    uint64_t taps; // those to run: a bit for each, in row-major order
    int32_t first, pixels;
} bm_rectangle;

// The largest rectangle comes first: its full tiles are the best at hiding the wait for the weights.
typedef struct {
    int64_t count;
    bm_rectangle *rectangles;
    int64_t *output_offsets;
    int32_t *pixel_offsets;
} bm_borders;

enum { BM_BORDER_BYTES_PER_PIXEL = sizeof(bm_rectangle) + sizeof(int64_t) + sizeof(int32_t) };

// Whether skipping saves more than sorting costs.
bool bm_skipping_borders_pays(const bm_conv_layout *layout, const bm_extents *extents);

// The result lives in the region's scratch.
bm_borders bm_find_borders(const bm_region_plan *plan, const bm_region *region, int64_t output_pitch);

// Runs one block's job for the whole region.
void bm_run_skipping_borders(const bm_conv_layout *layout, const bm_borders *borders, bm_conv_kernel *kernel,
                             bm_conv_job job);
