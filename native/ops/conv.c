// Quantized convolution: plans the boxes, and turns each box and block into jobs for the tiles.
#include "base/dtype.h"
#include "kernels/conv_layout.h"
#include "ops/boxes.h"
#include "ops/conv_bands.h"
#include "ops/conv_patches.h"

enum { MAX_SLOTS = 64 };

typedef struct {
    bm_box_plan boxes;
    const bm_conv_layout *layout;
    bool skips; // taps of the layout's skip axis
} conv_plan;

// Pixels of a box for which only taps [first_tap, end_tap) of the skipped axis touch the input.
typedef struct {
    int32_t first, pixels;
    int16_t first_tap, end_tap;
} pixel_run;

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

// Widens a run's taps to those that the output at `coordinate` needs, and always to at least one.
static void include_taps(const conv_plan *plan, int64_t coordinate, pixel_run *run) {
    const int axis = plan->layout->skip_axis;
    const bm_window *window = &plan->boxes.window;
    const int64_t origin = coordinate * window->stride[axis] - plan->boxes.pad[axis], kernel = window->kernel[axis];
    const int64_t first = bm_clamp(bm_divide_up(-origin, window->dilation[axis]), 0, kernel - 1);
    const int64_t end =
        bm_clamp(bm_divide_up(plan->boxes.input[axis + 1] - origin, window->dilation[axis]), first + 1, kernel);
    run->first_tap = bm_min(run->first_tap, first);
    run->end_tap = bm_max(run->end_tap, end);
}

// Cuts a box into runs of whole tiles that skip the same taps. Returns how many.
static int64_t find_runs(const conv_plan *plan, const bm_box *box, int tile_rows, pixel_run *runs) {
    const int axis = plan->layout->skip_axis + 1;
    const int64_t *output = plan->boxes.output, inner = axis == 1 ? output[2] * output[3] : output[3];
    int64_t count = 0;
    for (int64_t done = 0; done < box->pixels;) {
        const int64_t pixel = box->first_pixel + done, left = box->pixels - done;
        const int64_t pixels = bm_min(left, bm_max((inner - pixel % inner) / tile_rows, 1) * tile_rows);
        pixel_run run = {done, pixels, INT16_MAX, 0};
        for (int64_t slice = pixel / inner; slice * inner < pixel + pixels; slice++)
            include_taps(plan, slice % output[axis], &run);
        if (count && runs[count - 1].first_tap == run.first_tap && runs[count - 1].end_tap == run.end_tap)
            runs[count - 1].pixels += pixels;
        else
            runs[count++] = run;
        done += pixels;
    }
    return count;
}

// The sums start with what the skipped taps would have added: the padding times their weights.
static void run_skipping(const bm_conv_layout *layout, bm_conv_kernel *kernel, bm_conv_job job, int vectors,
                         pixel_run run) {
    const int64_t taps = layout->shape.window.kernel[layout->skip_axis], tap_steps = layout->steps / taps;
    const int slots = layout->slots;
    const uint32_t *products = (const uint32_t *)job.channel_arrays + BM_CHANNEL_ARRAYS * slots;
    int32_t start[MAX_SLOTS];
    if (run.end_tap - run.first_tap < taps) {
        for (int slot = 0; slot < slots; slot++)
            start[slot] = job.start[slot] + products[taps * slots + slot] - products[run.end_tap * slots + slot] +
                          products[run.first_tap * slots + slot];
        job.start = start;
    }
    job.step_offsets += run.first_tap * tap_steps;
    job.weights += run.first_tap * tap_steps * vectors * layout->lanes * 4;
    job.steps = (run.end_tap - run.first_tap) * tap_steps;
    job.pixel_offsets += run.first;
    job.pixels = run.pixels;
    advance_output(&job, run.first * job.output_pitch);
    kernel(&job);
}

// A window's sum is its convolution with ones.
static void sum_windows(const bm_conv_layout *layout, const bm_dense_kernels *kernels, bm_conv_job job, int32_t *sums) {
    static const bm_epilogue AS_THEY_ARE = {.output_type = BM_I32, .integers_only = true};
    static const int32_t ZEROS[MAX_SLOTS];
    job.weights = packed_at(layout, layout->ones_at);
    job.start = ZEROS;
    job.epilogue = &AS_THEY_ARE;
    job.output = (uint8_t *)sums;
    job.output_pitch = job.channels = 1;
    kernels->by_vectors[1](&job);
}

static void compute_dense(const bm_box_plan *boxes, const bm_box *box, int64_t first_block, int64_t end_block,
                          const void *residual, void *output) {
    const conv_plan *plan = (const conv_plan *)boxes;
    const bm_conv_layout *layout = plan->layout;
    const bm_dense_kernels *kernels = BM_PICK_DOT_PRODUCT_KERNELS(bm_dense, layout->isa);
    int64_t summed_input = -1, runs = 0;
    int run_rows = 0;
    for (int64_t index = first_block; index < end_block; index++) {
        const bm_block block = bm_conv_block(layout, index);
        bm_conv_job job = job_for(plan, box, index, &block, residual, output);
        if (layout->window_sums) {
            if (summed_input != block.first_input) sum_windows(layout, kernels, job, box->scratch);
            summed_input = block.first_input;
            job.window_sums = box->scratch;
        }
        if (!plan->skips) {
            kernels->by_vectors[block.vectors](&job);
            continue;
        }
        if (run_rows != kernels->rows[block.vectors])
            runs = find_runs(plan, box, run_rows = kernels->rows[block.vectors], box->scratch);
        for (int64_t run = 0; run < runs; run++)
            run_skipping(layout, kernels->by_vectors[block.vectors], job, block.vectors,
                         ((pixel_run *)box->scratch)[run]);
    }
}

// ---- Grouped

static void compute_grouped(const bm_box_plan *boxes, const bm_box *box, int64_t first_block, int64_t end_block,
                            const void *residual, void *output) {
    const conv_plan *plan = (const conv_plan *)boxes;
    const bm_conv_layout *layout = plan->layout;
    const bm_grouped_kernels *kernels = BM_PICK_DOT_PRODUCT_KERNELS(bm_grouped, layout->isa);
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
    bm_conv_kernel *kernel = BM_PICK_DOT_PRODUCT_KERNELS(bm_depthwise, layout->isa)->any_window;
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
    } else if (layout->family == BM_GROUPED) {
        for (int64_t tap = 0; tap < taps; tap++) offsets[tap] = bm_tap_offset(&plan->boxes, tap);
    } else { // the last bundle is filled up with its last tap, whose weights there are zero
        for (int64_t member = 0; member < layout->steps * layout->depth; member++)
            offsets[member] = bm_tap_offset(&plan->boxes, bm_min(member, taps - 1));
    }
}

bm_status bm_conv_plan(const void *packed, const bm_extents *extents, bm_plan **created) {
    const bm_conv_layout *layout = packed;
    if (layout->span > 1) return bm_conv_band_plan(layout, extents, created);
    if (bm_conv_patches_pay(layout, extents)) return bm_conv_patch_plan(layout, extents, created);
    const bool as_words = staged_element_bytes(layout) == 2, dense = layout->family == BM_DENSE;
    const int64_t weight_bytes = layout->bytes - layout->weights_at, vector_bytes = 4 * layout->lanes;
    const bool skips =
        layout->skip_axis >= 0 && extents->pad[layout->skip_axis] + extents->pad_end[layout->skip_axis] > 0;
    const bm_box_request request = {
        .shape = layout->shape,
        .isa = layout->isa,
        .format = {as_words ? BM_STAGE_BYTES_AS_WORDS : BM_STAGE_BYTES, bm_unsigned_shift(layout->input_type),
                   layout->padding * (as_words ? 0x00010001u : 0x01010101u)},
        .element_bytes = 1,
        .reads_exactly = dense && layout->shape.in_channels / layout->shape.groups % 4 == 0,
        .has_addend = layout->epilogue.has_residual,
        .blocks = layout->blocks,
        .weight_bytes = weight_bytes,
        .pixel_cycles = (weight_bytes / vector_bytes + 12.0 * layout->blocks) / layout->fold,
        .tile_pixels = (dense ? 24 : 6) * layout->fold,
        .box_bytes = dense ? 384 << 10 : 128 << 10,
        .least_pixels = 48,
        .most_pixels = 2048 * layout->fold,
        .pixel_scratch_bytes = layout->window_sums || skips ? sizeof(pixel_run) : 0,
    };
    static bm_box_function *const COMPUTE[] = {compute_dense, compute_grouped, compute_depthwise};
    const int64_t steps = layout->steps * (layout->family == BM_DEPTHWISE ? layout->depth : 1);
    bm_status status =
        bm_box_plan_create(&request, extents, COMPUTE[layout->family], sizeof(conv_plan), steps, created);
    if (status) return status;
    conv_plan *plan = (conv_plan *)*created;
    plan->layout = layout;
    plan->skips = skips;
    fill_step_offsets(plan);
    return BM_OK;
}
