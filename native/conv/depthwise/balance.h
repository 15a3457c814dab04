// Lets the sliding 3x3 depthwise tile use `vpmaddubsw`, exactly, for weights of any size.
//
// A kernel row has four places for its three taps, so its middle weight is shared out between both pairs. No pair then
// saturates if the row's weights add up to at most 256 in size. Where they do not, some of the channel's columns are
// mirrored: the tile reads 255 - x, and the weights are negated. Each row rules out at most one of the four ways to
// mirror, so one is always left, unless it would negate -128.
#pragma once

#include "conv/layout.h"

bool bm_can_balance(const bm_conv_layout *layout, const bm_conv_tensors *tensors);

// Changes the packed weights from rows of {left, middle, right, 0}, and back.
void bm_balance(bm_conv_layout *packed);
void bm_unbalance(bm_conv_layout *packed);
