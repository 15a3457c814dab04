// What the plans of quantized convolution share. A plan cuts the output into regions (staging/regions.h). At run time,
// its algorithm's `compute` function turns each region and block of channels into jobs for the tiles (job.h).
#pragma once

#include "conv/int8/layout.h"
#include "conv/staging/regions.h"

// An algorithm that needs more puts this at the start of its own plan.
typedef struct {
    bm_region_plan regions;
    const bm_conv_layout *layout;
} bm_conv_region_plan;

// A request for regions whose input is staged as bytes, for the algorithm to adjust.
bm_region_request bm_conv_region_request(const bm_conv_layout *layout, const bm_extents *extents);

// A plan of those regions whose tiles read one tap at a time, `reads` times. Any past the taps read the last one again.
bm_status bm_plan_by_taps(const bm_conv_layout *layout, const bm_extents *extents, bm_region_function *compute,
                          int64_t reads, bm_plan **plan);

// The parts of a job that depend on the block and on the first output pixel alone.
BM_INLINE bm_conv_job bm_conv_block_job(const bm_conv_layout *layout, int64_t index, const bm_block *block,
                                        int64_t first_pixel, const uint8_t *residual, uint8_t *output) {
    const int64_t first = first_pixel * layout->shape.out_channels + block->first_output;
    const int32_t *arrays = (const int32_t *)((const uint8_t *)layout + bm_conv_channel_arrays_at(layout, index));
    bool wide_bias = false;
    for (int slot = 0; layout->epilogue.wide_bias && slot < layout->slots; slot++)
        wide_bias |= arrays[BM_WIDE_BIAS * layout->slots + slot] != 0;
    return (bm_conv_job){
        .steps = layout->steps,
        .weights = (const uint8_t *)layout + bm_conv_weights_at(layout, block),
        .start = arrays + BM_START * layout->slots,
        .channel_arrays = arrays,
        .slots = layout->slots,
        .epilogue = &layout->epilogue,
        .output = output + first * bm_dtype_bytes(layout->epilogue.output_type),
        .residual = residual ? residual + first * bm_dtype_bytes(layout->epilogue.residual_type) : NULL,
        .output_pitch = layout->shape.out_channels,
        .channels = block->channels,
        .wide_bias = wide_bias,
    };
}

// The parts of a job that do not depend on the algorithm. A staged input takes `input_bytes`.
BM_INLINE bm_conv_job bm_conv_region_job(const bm_conv_region_plan *plan, const bm_region *region, int64_t index,
                                         const bm_block *block, int input_bytes) {
    bm_conv_job job =
        bm_conv_block_job(plan->layout, index, block, region->first_pixel, region->addend, region->band.output);
    job.input = region->input + block->first_input * input_bytes;
    job.pixel_offsets = plan->regions.pixel_offsets;
    job.step_offsets = plan->regions.step_offsets;
    job.pixels = region->pixels;
    return job;
}
