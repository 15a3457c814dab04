// The grouped algorithm, for layers with few channels in a group, where the dense tiles would leave most lanes idle. It
// is a row of the table in ../algorithms.c.
//
// Nothing is broadcast: one vector of input bytes holds several whole groups. Each lane makes four output channels, one
// in each of the tile's four vectors. With 4 inputs and 4 outputs in a group, a 32-byte vector holds 8 groups. Lane 2
// already has the inputs of group 2, and its four sums are that group's outputs. With 8 inputs and 8 outputs, lanes 0
// and 1 both need bytes 0 to 7. They take two rounds, and in each a permutation brings every lane its next 4 bytes.
//
// The table says which 4 bytes those are, as [round][lane]. The weights are [round][pass][tap][vector][lane][depth].
// At depth 4 there is one pass. At depth 2, one takes the even bytes as words and a second the odd ones.
#pragma once

#include "conv/int8/algorithms.h"

double bm_lay_out_grouped(bm_conv_layout *layout, const bm_conv_weights *weights);
void bm_grouped_weight_positions(const bm_conv_layout *layout, const bm_block *block, int channel, int64_t *positions);
void bm_pack_lane_sources(bm_conv_layout *packed);
bm_status bm_grouped_plan(const bm_conv_layout *packed, const bm_extents *extents, bm_plan **plan);
