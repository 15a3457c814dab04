// Plans the dense algorithms for one input shape, and at run time turns each region and block into jobs for the tiles.
#include "conv/int8/plan.h"

#include "conv/int8/dense/borders.h"
#include "conv/int8/dense/dense.h"
#include "conv/int8/winograd/plan.h"

typedef struct {
    bm_conv_region_plan conv;
    bool skips_borders;
    bm_outlier_rule rule;
    int64_t split_at; // where the split input lies in a region's scratch
} dense_plan;

// A window's sum is its convolution with ones.
static void sum_windows(const bm_conv_layout *layout, const bm_dense_kernels *kernels, bm_conv_job job, int32_t *sums) {
    static const bm_epilogue AS_THEY_ARE = {.output_type = BM_I32, .integers_only = true};
    static const int32_t ZEROS[BM_MOST_SLOTS];
    job.weights = bm_conv_table(layout);
    job.start = ZEROS;
    job.epilogue = &AS_THEY_ARE;
    job.output = (uint8_t *)sums;
    job.output_pitch = job.channels = 1;
    job.output_offsets = (const int64_t[BM_MOST_TILE_ROWS]){0, 1, 2, 3, 4, 5, 6, 7};
    kernels->by_dots[1](&job);
}

// NULL unless the algorithm sets outliers aside. A region is split once, however many of its tasks a thread takes.
static const bm_split_input *split_input(const dense_plan *plan, const bm_region *region) {
    const bm_conv_layout *layout = plan->conv.layout;
    if (layout->algorithm != BM_DENSE_OUTLIERS) return NULL;
    bm_split_input *split = (bm_split_input *)(region->band.scratch + plan->split_at);
    if (region->band.is_new)
        BM_PICK_KERNELS(bm_outliers, layout->isa)(&plan->rule, region->input, region->input_bytes, split);
    return split;
}

// The table of repeats can reach past the part of a mapped file that is kept safe from changes, so it is not trusted.
static int64_t repeat_count(const bm_conv_layout *layout, int64_t block) {
    return layout->dense.repeats ? bm_clamp(bm_repeats_of(layout, block)->count, 0, layout->dense.repeats) : 0;
}

static void compute(const bm_region_plan *regions, const bm_region *region, int64_t first_block, int64_t end_block) {
    const dense_plan *plan = (const dense_plan *)regions;
    const bm_conv_layout *layout = plan->conv.layout;
    const bm_dense_kernels *kernels = BM_PICK_KERNELS(bm_dense, layout->isa);
    const bm_borders borders =
        plan->skips_borders ? bm_find_borders(regions, region, layout->shape.out_channels) : (bm_borders){0};
    const bm_split_input *split = split_input(plan, region);
    bm_step_span spans[] = {{0, layout->steps, regions->step_offsets}, {.first = layout->steps}}; // then the repeats
    int32_t *window_sums = (int32_t *)region->band.scratch;
    int64_t summed_input = -1, row_offsets[BM_MOST_TILE_ROWS];
    for (int row = 0; row < BM_MOST_TILE_ROWS; row++) row_offsets[row] = row * layout->shape.out_channels;
    for (int64_t index = first_block; index < end_block; index++) {
        const bm_block block = bm_dense_block(layout, index);
        bm_conv_job job = bm_conv_region_job(&plan->conv, region, index, &block, 4 / layout->depth);
        spans[1].count = repeat_count(layout, index);
        spans[1].offsets = regions->step_offsets + layout->steps + index * layout->dense.repeats;
        job.spans = spans;
        job.span_count = spans[1].count ? 2 : 1;
        job.steps += layout->dense.repeats;
        job.split = split;
        if (split) job.input = split->input + block.first_input * (split->run ? 1 : 2);
        job.output_offsets = row_offsets;
        if (layout->dense.window_sums) {
            if (summed_input != block.first_input) sum_windows(layout, kernels, job, window_sums);
            summed_input = block.first_input;
            job.window_sums = window_sums;
        }
        bm_conv_kernel *kernel = (layout->algorithm == BM_DENSE ? kernels->by_dots : kernels->otherwise)[block.vectors];
        if (plan->skips_borders)
            bm_run_skipping_borders(layout, &borders, kernel, job);
        else
            kernel(&job);
    }
}

// The offsets of every step, and then those of each block's repeats.
static void fill_step_offsets(const bm_conv_layout *layout, bm_region_plan *regions) {
    int32_t *offsets = regions->step_offsets;
    for (int64_t tap = 0; tap < bm_window_taps(&layout->shape.window); tap += bm_segment_taps(&layout->shape)) {
        const int32_t first = bm_tap_offset(regions, tap);
        for (int64_t step = 0; step < layout->dense.segment_steps; step++) *offsets++ = first + 4 * step;
    }
    for (int64_t block = 0; layout->dense.repeats && block < layout->blocks; block++, offsets += layout->dense.repeats)
        for (int64_t i = 0, count = repeat_count(layout, block); i < count; i++)
            offsets[i] = regions->step_offsets[bm_clamp(bm_repeats_of(layout, block)->steps[i], 0, layout->steps - 1)];
}

static void plan_outliers(dense_plan *plan) {
    const bm_conv_layout *layout = plan->conv.layout;
    const bm_conv_shape *shape = &layout->shape;
    bm_region_plan *regions = &plan->conv.regions;
    const int64_t unit_bytes = bm_group_inputs(layout), taps = bm_window_taps(&shape->window);
    // Each input is multiplied by `uses` vectors of weights, over which the cost of splitting it is spread.
    const float vectors = layout->slots / layout->lanes, uses = vectors * taps * layout->blocks / shape->groups;
    plan->rule = (bm_outlier_rule){
        .unit_steps = unit_bytes / 4,
        .unit_reciprocal = bm_divide_up(INT64_C(1) << 32, unit_bytes),
        .limit = INT16_MAX / bm_max(layout->largest_weight, 1),
        .flip = bm_conv_flip(layout),
        .outlier_cost = 4 + 32 / vectors + 150 / uses, // the last term is for setting it aside
        .run_cost = 12.0f / layout->steps + 0.5f / uses + (vectors < bm_isas[layout->isa].panel_vectors ? 0.25f : 0),
        .search_cost = taps > 1 || shape->groups > 1 ? 64 / (vectors * unit_bytes) : 0,
    };
    plan->split_at = bm_add_region_scratch(regions, bm_split_input_bytes(&plan->rule, regions->input_bytes));
}

static bm_region_request region_request(const bm_conv_layout *layout, const bm_extents *extents, bool skips_borders) {
    bm_region_request request = bm_conv_region_request(layout, extents);
    request.reads_exactly = bm_group_inputs(layout) % 4 == 0;
    request.tile_pixels = 24; // whole tiles, of 6 rows or of 8
    request.region_bytes = 384 << 10;
    request.pixel_scratch_bytes =
        skips_borders ? BM_BORDER_BYTES_PER_PIXEL : layout->dense.window_sums * sizeof(int32_t);
    if (layout->depth == 2) {
        request.format.conversion = BM_STAGE_BYTES_AS_WORDS;
        request.format.padding = bm_conv_padding(layout) * 0x00010001u;
    }
    if (layout->algorithm == BM_DENSE_OUTLIERS) {
        // Splitting flips the bytes as it copies them, the padding too, so staging leaves them as they are.
        request.format.padding ^= request.format.flip * 0x01010101u;
        request.format.flip = 0;
        request.region_bytes /= 2; // the split copy takes cache too
        request.least_pixels = 72;
    }
    return request;
}

bm_status bm_dense_plan(const bm_conv_layout *layout, const bm_extents *extents, bm_plan **created) {
    return (bm_winograd_pays(layout, extents) ? bm_winograd_plan : bm_direct_plan)(layout, extents, created);
}

bm_status bm_direct_plan(const bm_conv_layout *layout, const bm_extents *extents, bm_plan **created) {
    const bool skips_borders = bm_skipping_borders_pays(layout, extents);
    const bm_region_request request = region_request(layout, extents, skips_borders);
    const int64_t steps = layout->steps + layout->blocks * layout->dense.repeats;
    bm_status status = bm_region_plan_create(&request, extents, compute, sizeof(dense_plan), steps, created);
    if (status) return status;
    dense_plan *plan = (dense_plan *)*created;
    plan->conv.layout = layout;
    plan->skips_borders = skips_borders;
    fill_step_offsets(layout, &plan->conv.regions);
    if (layout->algorithm == BM_DENSE_OUTLIERS) plan_outliers(plan);
    return BM_OK;
}
