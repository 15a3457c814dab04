// The plans of float convolution, between which ../plan.c chooses.
#pragma once

#include "bytemill.h"
#include "conv/float/layout.h"

bm_status bm_float_direct_plan(const bm_product_step *step, bm_plan **plan);
bm_status bm_float_winograd_plan(const bm_product_step *step, bm_plan **plan);
bm_status bm_float_depthwise_plan(bm_isa isa, const bm_product_step *step, bm_plan **plan);

// Transforms and packs the weights of a layout that has a patch.
bm_status bm_pack_winograd(bm_float_layout *layout, const bm_weights *weights);
