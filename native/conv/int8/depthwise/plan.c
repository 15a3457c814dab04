// Plans the depthwise algorithm for any window, and at run time turns each region and block into jobs.
#include "conv/int8/plan.h"

#include "conv/int8/depthwise/depthwise.h"

static void advance_output(bm_conv_job *job, int64_t elements) {
    job->output += elements * bm_dtype_bytes(job->epilogue->output_type);
    if (job->residual) job->residual += elements * bm_dtype_bytes(job->epilogue->residual_type);
}

static void compute(const bm_region_plan *regions, const bm_region *region, int64_t first_block, int64_t end_block) {
    const bm_conv_region_plan *plan = (const bm_conv_region_plan *)regions;
    const bm_conv_layout *layout = plan->layout;
    bm_conv_kernel *kernel = BM_PICK_KERNELS(bm_depthwise, layout->isa);
    const int64_t width = bm_min(regions->region[3], region->pixels), channels = layout->shape.out_channels,
                  fold = layout->fold;
    for (int64_t index = first_block; index < end_block; index++) {
        const bm_block block = bm_block_of_groups(layout, index);
        bm_conv_job job = bm_conv_region_job(plan, region, index, &block, 1);
        job.lines = region->pixels / width;
        job.line_pixels = width;
        job.line_pitch = width * channels;
        job.pixel_step = regions->axes[3].pixel_step * fold;
        job.output_pitch *= fold;
        // A line may end with fewer than `fold` pixels. Their channels fill all of this block, some of it or none.
        const int64_t rest = width % fold * channels - block.first_output;
        job.pixels = width / fold + (rest >= block.channels);
        kernel(&job);
        if (rest <= 0 || rest >= block.channels) continue;
        job.input += job.pixels * job.pixel_step;
        advance_output(&job, job.pixels * job.output_pitch);
        job.channels = rest;
        job.pixels = 1;
        kernel(&job);
    }
}

bm_status bm_depthwise_plan(const bm_conv_layout *layout, const bm_extents *extents, bm_plan **created) {
    return bm_plan_by_taps(layout, extents, compute, layout->steps * layout->depth, created); // spare places weigh 0
}
