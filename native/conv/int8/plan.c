#include "conv/int8/plan.h"

bm_region_request bm_conv_region_request(const bm_conv_layout *layout, const bm_extents *extents) {
    const int64_t weight_bytes = layout->bytes - layout->weights_at, vector_bytes = 4 * layout->lanes;
    return (bm_region_request){
        .shape = layout->shape,
        .isa = layout->isa,
        .format = {BM_STAGE_BYTES, bm_conv_flip(layout), (uint8_t)bm_conv_padding(layout) * 0x01010101u},
        .element_bytes = 1,
        .has_addend = layout->epilogue.has_residual,
        .blocks = layout->blocks,
        .weight_bytes = weight_bytes,
        .pixel_cycles =
            (weight_bytes / vector_bytes + 12.0 * layout->blocks) / bm_clamp(extents->output[2], 1, layout->fold),
        .tile_pixels = 6 * layout->fold,
        .region_bytes = 128 << 10,
        .least_pixels = 48,
        .most_pixels = 2048 * layout->fold,
    };
}

bm_status bm_plan_by_taps(const bm_conv_layout *layout, const bm_extents *extents, bm_region_function *compute,
                          int64_t reads, bm_plan **created) {
    const bm_region_request request = bm_conv_region_request(layout, extents);
    const bm_status status =
        bm_region_plan_create(&request, extents, compute, sizeof(bm_conv_region_plan), reads, created);
    if (status) return status;
    bm_conv_region_plan *plan = (bm_conv_region_plan *)*created;
    plan->layout = layout;
    for (int64_t read = 0, last = bm_window_taps(&layout->shape.window) - 1; read < reads; read++)
        plan->regions.step_offsets[read] = bm_tap_offset(&plan->regions, bm_min(read, last));
    return BM_OK;
}
