// Plans the grouped algorithm for one input shape, and at run time turns each region and block into a job.
#include "conv/int8/plan.h"

#include "conv/int8/grouped/grouped.h"

static void compute(const bm_region_plan *regions, const bm_region *region, int64_t first_block, int64_t end_block,
                    const void *residual, void *output) {
    const bm_conv_region_plan *plan = (const bm_conv_region_plan *)regions;
    const bm_conv_layout *layout = plan->layout;
    const bm_grouped_kernels *kernels = BM_PICK_KERNELS(bm_grouped, layout->isa);
    for (int64_t index = first_block; index < end_block; index++) {
        const bm_block block = bm_block_of_groups(layout, index);
        bm_conv_job job = bm_conv_region_job(plan, region, index, &block, 1, residual, output);
        job.lane_sources = bm_conv_table(layout);
        job.rounds = layout->grouped.rounds;
        (layout->grouped.permutes ? kernels->permuting : kernels->in_place)(&job);
    }
}

bm_status bm_grouped_plan(const bm_conv_layout *layout, const bm_extents *extents, bm_plan **created) {
    const bm_region_request request = bm_conv_region_request(layout, extents);
    bm_status status =
        bm_region_plan_create(&request, extents, compute, sizeof(bm_conv_region_plan), layout->steps, created);
    if (status) return status;
    bm_conv_region_plan *plan = (bm_conv_region_plan *)*created;
    plan->layout = layout;
    for (int64_t tap = 0; tap < layout->steps; tap++)
        plan->regions.step_offsets[tap] = bm_tap_offset(&plan->regions, tap);
    return BM_OK;
}
