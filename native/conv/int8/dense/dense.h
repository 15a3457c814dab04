// The four dense algorithms, which run most convolutions and all int8 matrix products. They are rows of the table in
// ../algorithms.c, and share their order of weights (layout.c), their plan (plan.c) and their tiles (tiles.c).
//
// Each step of a tile broadcasts 4 bytes of a pixel's window, and multiplies them by one row of a block's weights. The
// weights are packed as [segment][step][vector][lane][depth]. They differ in how they multiply:
//
//   dense            by vi_dot: on bytes with VNNI or Arm's sdot, and otherwise on 16-bit words
//   dense_matrices   two steps at once, on an Arm CPU that multiplies matrices of bytes (gemm/byte_matrices.h)
//   dense_pairs      without VNNI, on bytes, where the weights are small enough for that to be exact (pairs.c)
//   dense_outliers   without VNNI, on bytes, where most inputs are small enough (outliers.h)
//
// A dot product of bytes needs weights that fit int8. Those of a uint8 layer with zero point 3 run from -3 to 252, so
// they are packed less 128 instead. Each sum is then short by 125 times the sum of its window's inputs, which the tile
// adds back. These "window sums" come from a convolution with ones, whose weights are the layout's table.
#pragma once

#include "conv/int8/algorithms.h"

enum { BM_MOST_SKIPPED_TAPS = 63 }; // each has a bit in a uint64_t

bm_block bm_dense_block(const bm_conv_layout *layout, int64_t index);
bm_status bm_dense_plan(const bm_conv_layout *packed, const bm_extents *extents, bm_plan **plan);
// Always a plan of regions, where bm_dense_plan may choose Winograd's algorithm.
bm_status bm_direct_plan(const bm_conv_layout *packed, const bm_extents *extents, bm_plan **plan);

// ---- dense_pairs. Its table has one bm_repeats for each block, whose weights end with [repeat][vector][lane][4].

typedef struct {
    int32_t count, steps[];
} bm_repeats;

BM_INLINE bm_repeats *bm_repeats_of(const bm_conv_layout *layout, int64_t block) {
    return (bm_repeats *)((int32_t *)bm_conv_table(layout) + block * (1 + layout->dense.repeats));
}

// Sets `most` to the most steps that a block would repeat. Returns false if so many would that words are faster.
bool bm_count_repeats(const bm_conv_layout *layout, const bm_conv_tensors *tensors, int64_t *most);
void bm_add_repeats(bm_conv_layout *packed);
void bm_remove_repeats(bm_conv_layout *packed);
