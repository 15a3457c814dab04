// The plans of float convolution, between which fused_plan.c chooses. They are declared apart from the tiles' headers,
// so that a change to the C API does not recompile the tiles.
#pragma once

#include "bytemill.h"
#include "float_conv/float_conv.h"
#include "float_winograd/float_winograd.h"

// A plan of regions, for any layer but a depthwise one.
bm_status bm_float_region_plan(const bm_float_layout *layout, const bm_extents *extents, bm_activation activation,
                               bm_plan **plan);
bm_status bm_float_depthwise_plan(const bm_float_layout *layout, const bm_extents *extents, bm_activation activation,
                                  bm_plan **plan);
bm_status bm_float_winograd_plan(const bm_winograd_layout *layout, const bm_extents *extents,
                                 const bm_joined_input *input, bm_activation activation, bm_plan **plan);
