// Plans Winograd (winograd.h) for one input shape. ../dense/plan.c chooses it where it beats the dense tiles.
#pragma once

#include "conv/int8/layout.h"

// Whether the window and the weights of a dense layer allow it.
bool bm_winograd_suits(const bm_conv_layout *layout);

// Whether it suits the layer, and for these extents is faster than the dense tiles.
bool bm_winograd_pays(const bm_conv_layout *layout, const bm_extents *extents);

bm_status bm_winograd_plan(const bm_conv_layout *layout, const bm_extents *extents, bm_plan **plan);
