// Dense weights that stay bytes without VNNI. `vpmaddubsw` adds the products of two neighbouring bytes in 16 bits,
// which is exact for any input if the two weights add up to at most 128 in size. Where a pair is larger, its block
// repeats that step, and the second weight moves to the repeat.
#pragma once

#include "conv/layout.h"

// The most steps that a block would repeat, or BM_NO_PAIRS if so many do that 16-bit weights are faster.
int64_t bm_count_repeats(const bm_conv_layout *layout, const bm_conv_tensors *tensors);

// Moves weights of the packed form to their repeats, and back.
void bm_split_pairs(bm_conv_layout *packed);
void bm_join_pairs(bm_conv_layout *packed);
