// Chooses the plan for a convolution's packed weights, and hands it the neighbouring steps that it takes over.
#include "base/status.h"
#include "conv/dense/dense.h"
#include "float_conv/plans.h"
#include "staging/regions.h"

static bm_status float_plan(const bm_float_layout *layout, const bm_extents *extents, bm_activation activation,
                            bm_plan **plan) {
    return (layout->lanes_per_group == 1 ? bm_float_depthwise_plan : bm_float_region_plan)(layout, extents, activation,
                                                                                           plan);
}

bm_status bm_float_conv_plan(const void *packed, const bm_extents *extents, bm_plan **plan) {
    return float_plan(packed, extents, BM_NO_ACTIVATION, plan);
}

static bool can_fuse(const bm_packed_header *header, const bm_joined_input *input, bm_activation activation) {
    int64_t channels = 0;
    for (int i = 0; i < input->range_count; i++) channels += input->ranges[i].count;
    if (input->range_count && (header->shape.groups > 1 || channels != header->shape.in_channels)) return false;
    if (input->normalizes && (!input->range_count || header->kind != BM_PACKED_FLOAT_CONV)) return false;
    if (header->kind != BM_PACKED_CONV) return activation <= BM_HARD_SWISH;
    return !activation && channels > 1; // a layer of one channel may have been packed as a depthwise one
}

bm_status bm_fused_conv_plan(const void *packed, const bm_extents *extents, const bm_joined_input *input,
                             bm_activation activation, bm_plan **plan) {
    const bm_packed_header *header = packed;
    if (!can_fuse(header, input, activation))
        return bm_fail(BM_INVALID, "this convolution cannot take such an input or activation");
    if (header->kind == BM_PACKED_FLOAT_WINOGRAD)
        return bm_float_winograd_plan(packed, extents, input, activation, plan);
    const bm_status status = header->kind == BM_PACKED_CONV ? bm_direct_plan(packed, extents, plan)
                                                            : float_plan(packed, extents, activation, plan);
    if (!status) bm_join_region_input((bm_region_plan *)*plan, header->isa, input);
    return status;
}
