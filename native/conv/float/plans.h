// The plans of float convolution, between which ../plan.c chooses. They are declared apart from the tiles' headers, so
// that a change to the C API does not recompile the tiles.
#pragma once

#include "bytemill.h"
#include "conv/float/layout.h"

typedef bm_status bm_float_planner(const bm_product_step *step, bm_plan **plan);

bm_float_planner bm_float_direct_plan, bm_float_depthwise_plan, bm_float_winograd_plan;

// Transforms and packs the weights of a layout that has a patch.
bm_status bm_pack_winograd(bm_float_layout *layout, const bm_weights *weights);
