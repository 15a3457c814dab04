// Plans the grouped algorithm for one input shape, and at run time turns each region and block into a job.
#include "conv/int8/plan.h"

#include "conv/int8/grouped/grouped.h"

static void compute(const bm_region_plan *regions, const bm_region *region, int64_t first_block, int64_t end_block) {
    const bm_conv_region_plan *plan = (const bm_conv_region_plan *)regions;
    const bm_conv_layout *layout = plan->layout;
    for (int64_t index = first_block; index < end_block; index++) {
        const bm_block block = bm_block_of_groups(layout, index);
        bm_conv_job job = bm_conv_region_job(plan, region, index, &block, 1);
        job.lane_sources = layout->grouped.permutes ? bm_conv_table(layout) : NULL;
        job.rounds = layout->grouped.rounds;
        BM_PICK_KERNELS(bm_grouped, layout->isa)(&job);
    }
}

bm_status bm_grouped_plan(const bm_conv_layout *layout, const bm_extents *extents, bm_plan **created) {
    return bm_plan_by_taps(layout, extents, compute, layout->steps, created);
}
