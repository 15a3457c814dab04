// Plans a dense 3x3 convolution as patches of 2x2 outputs, for kernels/conv_winograd.h.
#pragma once

#include "conv/layout.h"

// Whether this layer can run as patches, and for these extents faster than on the dense tiles.
bool bm_conv_patches_pay(const bm_conv_layout *layout, const bm_extents *extents);

bm_status bm_conv_patch_plan(const bm_conv_layout *layout, const bm_extents *extents, bm_plan **plan);
