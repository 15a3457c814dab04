// Chooses the plan for a convolution's packed weights, and hands it the neighbouring steps that it takes over.
#include "base/operator.h"
#include "conv/float/plans.h"
#include "conv/int8/dense/dense.h"
#include "conv/staging/regions.h"

static bool can_take(const bm_packed_header *header, const bm_joined_input *input) {
    if (!input->range_count) return !input->normalizes;
    int64_t channels = 0;
    for (int i = 0; i < input->range_count; i++) channels += input->ranges[i].count;
    if (header->shape.groups > 1 || channels != header->shape.in_channels) return false;
    // An int8 layer of one channel may have been packed as a depthwise one.
    if (header->kind == BM_PACKED_CONV) return !input->normalizes && channels > 1;
    return !input->normalizes || !((const bm_float_layout *)header)->options.patch;
}

BM_PLANNER(bm_product_plan, bm_product_step) {
    const bm_packed_header *header = options->packed;
    const bool is_float = header->kind == BM_PACKED_PRODUCT;
    if (!can_take(header, &options->input) ||
        options->epilogue.activation > (is_float ? BM_HARD_SWISH : BM_NO_ACTIVATION))
        return bm_fail(BM_INVALID, "this convolution cannot take such an input or activation");
    if (is_float) {
        const bm_float_layout *layout = options->packed;
        if (layout->options.patch) return bm_float_winograd_plan(options, created);
        if (layout->matrix.lanes_per_group == 1) return bm_float_depthwise_plan(header->isa, options, created);
        return bm_float_direct_plan(options, created);
    }
    const bm_conv_layout *layout = options->packed;
    if (!options->input.range_count) return bm_algorithm_of(layout)->plan(layout, &options->extents, created);
    const bm_status status = bm_direct_plan(layout, &options->extents, created);
    if (!status) bm_join_region_input((bm_region_plan *)*created, header->isa, &options->input);
    return status;
}
