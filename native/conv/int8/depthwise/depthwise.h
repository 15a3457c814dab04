// The three depthwise algorithms, for layers with one input and one output in each group. They are rows of the table in
// ../algorithms.c. Each interleaves the bytes of several taps, so that one dot product covers them (interleave.h).
//
//   depthwise            any window, on a staged input (plan.c, tiles.c). Weights: [step][vector][lane][depth]
//   depthwise_sliding    square windows up to 7x7, given VNNI and byte masks (sliding_plan.c, sliding_tiles.c).
//                        Weights: [four columns][kernel row][vector][lane][4]
//   depthwise_balanced   the sliding 3x3 tile without VNNI (balance.c)
//
// A layer with few channels would leave lanes idle, so a block may "fold" neighbouring pixels together. With 16
// channels and 64-byte vectors, one vector holds 4 pixels, and the weights are packed 4 times over.
#pragma once

#include "conv/int8/algorithms.h"

bm_status bm_depthwise_plan(const bm_conv_layout *packed, const bm_extents *extents, bm_plan **plan);
bm_status bm_sliding_plan(const bm_conv_layout *packed, const bm_extents *extents, bm_plan **plan);

// The sliding tile for the layer's window and instruction set, or NULL.
bm_sliding_kernel *bm_sliding_kernel_for(const bm_conv_layout *layout);

bool bm_can_balance(const bm_conv_layout *layout, const bm_conv_tensors *tensors);

// Rewrites packed kernel rows of (left, middle, right, 0) as two safe pairs, and back.
void bm_balance(bm_conv_layout *packed);
void bm_unbalance(bm_conv_layout *packed);
