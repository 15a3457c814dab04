// GEMM and float convolution: plans the regions, and turns each into one job for each group.
#include "float_conv/plans.h"

#include "base/dtype.h"
#include "staging/blocks.h"
#include "staging/regions.h"

typedef struct {
    bm_region_plan regions;
    const bm_float_layout *layout;
    bm_float_kernel *kernel, *one_row; // the second, unless NULL, is for a region of one pixel
    int64_t segments;
    bm_activation activation;
} float_conv_plan;

static void compute(const bm_region_plan *regions, const bm_region *region, int64_t first_block, int64_t end_block,
                    const void *addend, void *output) {
    const float_conv_plan *plan = (const float_conv_plan *)regions;
    const bm_float_layout *layout = plan->layout;
    const bm_conv_shape *shape = &layout->options.shape;
    const uint8_t *packed = (const uint8_t *)layout;
    for (int64_t block = first_block, panels; block < end_block; block += panels) {
        const int64_t group = block / layout->panels, channel = block % layout->panels * layout->panel_channels;
        const int64_t packed_channel = group * layout->padded_channels + channel;
        const int64_t at = region->first_pixel * shape->out_channels + group * layout->channels + channel;
        panels = bm_min(end_block, (group + 1) * layout->panels) - block;
        bm_float_kernel *kernel = plan->kernel;
        const int64_t whole_panels = (layout->channels - channel) / layout->panel_channels;
        if (plan->one_row && region->pixels == 1 && whole_panels)
            kernel = plan->one_row, panels = bm_min(panels, whole_panels);
        kernel(&(bm_float_job){
            .options = &layout->options,
            .input =
                region->input + 4 * (layout->lanes_per_group ? channel : group * (shape->in_channels / shape->groups)),
            .pixel_offsets = regions->pixel_offsets,
            .segment_offsets = regions->step_offsets,
            .pixels = region->pixels,
            .segments = plan->segments,
            .segment_length = layout->depth / plan->segments,
            .weights = packed + layout->weights_at +
                       packed_channel * layout->depth * bm_dtype_bytes(layout->options.weight_type),
            .channels = bm_min(panels * layout->panel_channels, layout->channels - channel),
            .bias = (const float *)(packed + layout->bias_at) + packed_channel,
            .addend = addend ? (const float *)addend + at : NULL,
            .output = (float *)output + at,
            .activation = plan->activation,
        });
    }
}

bm_status bm_float_region_plan(const bm_float_layout *layout, const bm_extents *extents, bm_activation activation,
                               bm_plan **created) {
    const bm_float_conv_options *options = &layout->options;
    const bm_isa isa = layout->header.isa;
    const bm_region_request request = {
        .shape = options->shape,
        .isa = isa,
        .format = {.conversion = options->input_type == BM_F16 ? BM_STAGE_HALVES_AS_FLOATS : BM_STAGE_BYTES},
        .element_bytes = bm_dtype_bytes(options->input_type),
        .reads_exactly = !layout->lanes_per_group,
        .has_addend = options->addend != BM_NO_ADDEND,
        .blocks = layout->groups * layout->panels,
        .weight_bytes = layout->bytes - layout->weights_at,
        .pixel_cycles = (layout->depth + 4.0) * layout->groups * layout->padded_channels / bm_isas[isa].lanes,
        .tile_pixels = 6,
        .region_bytes = layout->lanes_per_group ? 128 << 10 : 384 << 10,
        .least_pixels = layout->lanes_per_group ? 12 : 66,
        .most_pixels = 1024,
    };
    const int64_t segment_taps = bm_segment_taps(&options->shape),
                  segments = bm_window_taps(&options->shape.window) / segment_taps;
    bm_status status = bm_region_plan_create(&request, extents, compute, sizeof(float_conv_plan), segments, created);
    if (status) return status;

    float_conv_plan *plan = (float_conv_plan *)*created;
    const bm_float_kernels *kernels = BM_PICK_KERNELS(bm_float, isa);
    plan->layout = layout;
    plan->activation = activation;
    plan->kernel = layout->lanes_per_group == bm_isas[isa].lanes ? kernels->one_group_per_vector
                   : layout->lanes_per_group                     ? kernels->groups_within_vectors
                   : options->weight_type == BM_F16              ? kernels->half_weights
                                                                 : kernels->float_weights;
    // One row does little but convert weights, which Zen 4 does 1.5 times as fast in 256-bit vectors.
    if (bm_isas[isa].narrower != isa && bm_splits_vectors() && options->weight_type == BM_F16)
        plan->one_row = BM_PICK_KERNELS(bm_float, bm_isas[isa].narrower)->one_row_of_wide_panels;
    plan->segments = segments;
    for (int64_t segment = 0; segment < segments; segment++)
        plan->regions.step_offsets[segment] = bm_tap_offset(&plan->regions, segment * segment_taps);
    return BM_OK;
}
