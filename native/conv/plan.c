// Quantized convolution: plans the boxes, and turns each box and block into jobs for the tiles.
#include "conv/winograd/plan.h"
#include "base/dtype.h"
#include "conv/dense/borders.h"
#include "conv/depthwise/sliding_plan.h"
#include "conv/layout.h"
#include "staging/regions.h"

enum { MAX_SLOTS = 64 };

typedef struct {
    bm_box_plan boxes;
    const bm_conv_layout *layout;
    bool in_zones;
    bm_sieve sieve;
    int64_t sifted_at; // in a box's scratch
} conv_plan;

static const void *packed_at(const bm_conv_layout *layout, int64_t offset) { return (const uint8_t *)layout + offset; }

static int staged_element_bytes(const bm_conv_layout *layout) {
    return layout->family == BM_DENSE ? 4 / layout->depth : 1;
}

static bm_conv_job job_for(const conv_plan *plan, const bm_box *box, int64_t index, const bm_block *block,
                           const uint8_t *residual, uint8_t *output) {
    bm_conv_job job = bm_conv_block_job(plan->layout, index, block, box->first_pixel, residual, output);
    job.input = box->input + block->first_input * staged_element_bytes(plan->layout);
    job.pixel_offsets = plan->boxes.pixel_offsets;
    job.step_offsets = plan->boxes.step_offsets;
    job.pixels = box->pixels;
    return job;
}

static void advance_output(bm_conv_job *job, int64_t elements) {
    job->output += elements * bm_dtype_bytes(job->epilogue->output_type);
    if (job->residual) job->residual += elements * bm_dtype_bytes(job->epilogue->residual_type);
}

// ---- Dense

// A window's sum is its convolution with ones.
static void sum_windows(const bm_conv_layout *layout, const bm_dense_kernels *kernels, bm_conv_job job, int32_t *sums) {
    static const bm_epilogue AS_THEY_ARE = {.output_type = BM_I32, .integers_only = true};
    static const int32_t ZEROS[MAX_SLOTS];
    job.weights = packed_at(layout, layout->ones_at);
    job.start = ZEROS;
    job.epilogue = &AS_THEY_ARE;
    job.output = (uint8_t *)sums;
    job.output_pitch = job.channels = 1;
    job.output_offsets = (const int64_t[BM_MOST_TILE_ROWS]){0, 1, 2, 3, 4, 5, 6, 7};
    kernels->by_vectors[1](&job);
}

static const bm_sifted *sift(const conv_plan *plan, const bm_box *box) {
    bm_sifted *sifted = (bm_sifted *)((uint8_t *)box->scratch + plan->sifted_at);
    if (box->is_new)
        BM_PICK_KERNELS(bm_sift, plan->layout->isa)->sift(&plan->sieve, box->input, box->input_bytes, sifted);
    return sifted;
}

static void compute_dense(const bm_box_plan *boxes, const bm_box *box, int64_t first_block, int64_t end_block,
                          const void *residual, void *output) {
    const conv_plan *plan = (const conv_plan *)boxes;
    const bm_conv_layout *layout = plan->layout;
    const bm_dense_kernels *kernels = BM_PICK_KERNELS(bm_dense, layout->isa);
    const bm_zones zones = plan->in_zones ? bm_find_zones(boxes, box, layout->shape.out_channels) : (bm_zones){0};
    const bm_sifted *sifted = layout->sifts ? sift(plan, box) : NULL;
    bm_step_span spans[] = {{0, layout->steps, boxes->step_offsets}, {.first = layout->steps}};
    int64_t summed_input = -1, row_offsets[BM_MOST_TILE_ROWS];
    for (int row = 0; row < BM_MOST_TILE_ROWS; row++) row_offsets[row] = row * layout->shape.out_channels;
    for (int64_t index = first_block; index < end_block; index++) {
        const bm_block block = bm_conv_block(layout, index);
        bm_conv_job job = job_for(plan, box, index, &block, residual, output);
        spans[1].count = layout->repeats ? bm_conv_repeats(layout, index)->count : 0;
        spans[1].offsets = boxes->step_offsets + layout->steps + index * layout->repeats;
        job.spans = spans;
        job.span_count = spans[1].count ? 2 : 1;
        job.steps += layout->repeats;
        job.sifted = sifted;
        if (sifted) job.input = sifted->input + block.first_input * (sifted->run ? 1 : 2);
        job.output_offsets = row_offsets;
        if (layout->window_sums) {
            if (summed_input != block.first_input) sum_windows(layout, kernels, job, box->scratch);
            summed_input = block.first_input;
            job.window_sums = box->scratch;
        }
        bm_conv_kernel *kernel = (layout->in_pairs ? kernels->in_pairs_by_vectors : kernels->by_vectors)[block.vectors];
        if (plan->in_zones)
            bm_run_zones(layout, &zones, kernel, job);
        else
            kernel(&job);
    }
}

// ---- Grouped

static void compute_grouped(const bm_box_plan *boxes, const bm_box *box, int64_t first_block, int64_t end_block,
                            const void *residual, void *output) {
    const conv_plan *plan = (const conv_plan *)boxes;
    const bm_conv_layout *layout = plan->layout;
    const bm_grouped_kernels *kernels = BM_PICK_KERNELS(bm_grouped, layout->isa);
    for (int64_t index = first_block; index < end_block; index++) {
        const bm_block block = bm_conv_block(layout, index);
        bm_conv_job job = job_for(plan, box, index, &block, residual, output);
        job.lane_sources = packed_at(layout, layout->lane_sources_at);
        job.rounds = layout->rounds;
        (layout->permutes ? kernels->permuting : kernels->in_place)(&job);
    }
}

// ---- Depthwise

static void compute_depthwise(const bm_box_plan *boxes, const bm_box *box, int64_t first_block, int64_t end_block,
                              const void *residual, void *output) {
    const conv_plan *plan = (const conv_plan *)boxes;
    const bm_conv_layout *layout = plan->layout;
    bm_conv_kernel *kernel = BM_PICK_KERNELS(bm_depthwise, layout->isa)->any_window;
    const int64_t width = bm_min(boxes->box[3], box->pixels), channels = layout->shape.out_channels,
                  fold = layout->fold;
    for (int64_t index = first_block; index < end_block; index++) {
        const bm_block block = bm_conv_block(layout, index);
        bm_conv_job job = job_for(plan, box, index, &block, residual, output);
        job.lines = box->pixels / width;
        job.line_pixels = width;
        job.line_pitch = width * channels;
        job.pixel_step = boxes->axes[3].pixel_step * fold;
        job.output_pitch *= fold;
        // The pixels left over at the end of a line may reach all of this block, some of it or none.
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

// ---- Planning

static void fill_step_offsets(const conv_plan *plan) {
    const bm_conv_layout *layout = plan->layout;
    const int64_t taps = bm_window_taps(&layout->shape.window);
    int32_t *offsets = plan->boxes.step_offsets;
    if (layout->family == BM_DENSE) {
        for (int64_t tap = 0; tap < taps; tap += bm_segment_taps(&layout->shape)) {
            const int32_t first = bm_tap_offset(&plan->boxes, tap);
            for (int64_t step = 0; step < layout->segment_steps; step++) *offsets++ = first + 4 * step;
        }
        for (int64_t block = 0; layout->repeats && block < layout->blocks; block++, offsets += layout->repeats) {
            const bm_repeats *repeats = bm_conv_repeats(layout, block);
            for (int64_t i = 0; i < repeats->count; i++) offsets[i] = plan->boxes.step_offsets[repeats->steps[i]];
        }
    } else if (layout->family == BM_GROUPED) {
        for (int64_t tap = 0; tap < taps; tap++) offsets[tap] = bm_tap_offset(&plan->boxes, tap);
    } else { // the last bundle is filled up with its last tap, whose weights there are zero
        for (int64_t member = 0; member < layout->steps * layout->depth; member++)
            offsets[member] = bm_tap_offset(&plan->boxes, bm_min(member, taps - 1));
    }
}

static void plan_sifting(conv_plan *plan) {
    const bm_conv_layout *layout = plan->layout;
    const bm_conv_shape *shape = &layout->shape;
    const int64_t unit_bytes = shape->in_channels / shape->groups, taps = bm_window_taps(&shape->window);
    const float vectors = layout->slots / layout->lanes, uses = vectors * taps * layout->blocks / shape->groups;
    plan->sieve = (bm_sieve){
        .unit_steps = unit_bytes / 4,
        .unit_reciprocal = bm_divide_up(INT64_C(1) << 32, unit_bytes),
        .limit = INT16_MAX / bm_max(layout->largest_weight, 1),
        .flip = bm_unsigned_shift(layout->input_type),
        .outlier_cost = 4 + 32 / vectors + 150 / uses, // the last for setting it aside
        .run_cost = 12.0f / layout->steps + 0.5f / uses + (vectors < bm_isa_tile_vectors(layout->isa) ? 0.25f : 0),
        .search_cost = taps > 1 || shape->groups > 1 ? 64 / (vectors * unit_bytes) : 0,
    };
    plan->sifted_at = bm_add_box_scratch(&plan->boxes, bm_sifted_bytes(&plan->sieve, plan->boxes.input_bytes));
}

bm_status bm_conv_plan(const void *packed, const bm_extents *extents, bm_plan **created) {
    const bm_conv_layout *layout = packed;
    if (layout->span > 1) return bm_conv_band_plan(layout, extents, created);
    if (bm_conv_patches_pay(layout, extents)) return bm_conv_patch_plan(layout, extents, created);
    const bool as_words = staged_element_bytes(layout) == 2, dense = layout->family == BM_DENSE;
    const int64_t weight_bytes = layout->bytes - layout->weights_at, vector_bytes = 4 * layout->lanes;
    const bool in_zones = bm_zones_pay(layout, extents);
    // Sifting flips the bytes as it copies them, the padding too.
    const int shift = bm_conv_flip(layout), flip = layout->sifts ? 0 : shift;
    const bm_box_request request = {
        .shape = layout->shape,
        .isa = layout->isa,
        .format = {as_words ? BM_STAGE_BYTES_AS_WORDS : BM_STAGE_BYTES, flip,
                   (uint8_t)(bm_conv_padding(layout) ^ shift ^ flip) * (as_words ? 0x00010001u : 0x01010101u)},
        .element_bytes = 1,
        .reads_exactly = dense && layout->shape.in_channels / layout->shape.groups % 4 == 0,
        .has_addend = layout->epilogue.has_residual,
        .blocks = layout->blocks,
        .weight_bytes = weight_bytes,
        .pixel_cycles =
            (weight_bytes / vector_bytes + 12.0 * layout->blocks) / bm_clamp(extents->output[2], 1, layout->fold),
        .tile_pixels = (dense ? 24 : 6) * layout->fold,
        .box_bytes = layout->sifts ? 192 << 10
                     : dense       ? 384 << 10
                                   : 128 << 10,
        .least_pixels = layout->sifts ? 72 : 48,
        .most_pixels = 2048 * layout->fold,
        .pixel_scratch_bytes = in_zones ? BM_ZONE_BYTES_PER_PIXEL : layout->window_sums * sizeof(int32_t),
    };
    static bm_box_function *const COMPUTE[] = {compute_dense, compute_grouped, compute_depthwise};
    const int64_t steps =
        layout->steps * (layout->family == BM_DEPTHWISE ? layout->depth : 1) + layout->blocks * layout->repeats;
    bm_status status =
        bm_box_plan_create(&request, extents, COMPUTE[layout->family], sizeof(conv_plan), steps, created);
    if (status) return status;
    conv_plan *plan = (conv_plan *)*created;
    plan->layout = layout;
    plan->in_zones = in_zones;
    fill_step_offsets(plan);
    if (layout->sifts) plan_sifting(plan);
    return BM_OK;
}
