// Plans a depthwise convolution for the sliding tile. A task is a band of one image's output rows.
#pragma once

#include "conv/layout.h"

bm_status bm_conv_band_plan(const bm_conv_layout *layout, const bm_extents *extents, bm_plan **plan);
