// Chooses the regions and their staged layout for one input shape.
#include "conv/staging/regions.h"

#include "base/status.h"
#include "conv/staging/blocks.h"
#include "runtime/threads/thread_pool.h"

#include <math.h>

enum { LARGE_REGION_BYTES = 16 << 20, STAGING_SLACK = 2 * BM_CACHE_LINE };
enum { FETCHED_BYTES_PER_CYCLE = 8, CACHED_BYTES = 1 << 20, LEAST_TILE_PIXELS = 6 };

static bm_staged_axis lay_out_axis(int64_t outputs, int64_t kernel, int64_t stride, int64_t dilation) {
    const int64_t spanned = (outputs - 1) * stride + (kernel - 1) * dilation + 1;
    if (spanned <= outputs * kernel)
        return (bm_staged_axis){
            1, 0, spanned, 1, .pixel_step = outputs > 1 ? stride : 1, .tap_step = kernel > 1 ? dilation : 1};
    if (dilation == 1) return (bm_staged_axis){outputs, stride, kernel, 1, .pixel_step = kernel, .tap_step = 1};
    return (bm_staged_axis){kernel, dilation, outputs, stride, .pixel_step = 1, .tap_step = outputs};
}

// Sets the region to `count` outputs of the cut axis, and returns its staged bytes, as a double since they may be huge.
static double shape_region(bm_region_plan *plan, int64_t count, int64_t staged_pixel_bytes) {
    const bm_window *window = &plan->window;
    double bytes = staged_pixel_bytes;
    plan->region_pixels = 1;
    for (int axis = 0; axis < 4; axis++) {
        const int64_t outputs = axis < plan->cut_axis ? 1 : axis == plan->cut_axis ? count : plan->output[axis];
        plan->region[axis] = outputs;
        plan->region_pixels *= outputs;
        plan->axes[axis] =
            axis ? lay_out_axis(outputs, window->kernel[axis - 1], window->stride[axis - 1], window->dilation[axis - 1])
                 : lay_out_axis(outputs, 1, 1, 1);
        bytes *= (double)plan->axes[axis].runs * plan->axes[axis].length;
    }
    return bytes;
}

// The most outputs of the cut axis that a region may have; 0 if even one is too many.
static int64_t largest_count(bm_region_plan *plan, const bm_region_request *request, int64_t most_pixels,
                             int64_t pixel_bytes) {
    int64_t fits = 0, too_many = bm_min(plan->output[plan->cut_axis], most_pixels) + 1;
    while (too_many - fits > 1) {
        const int64_t count = (fits + too_many) / 2;
        const double bytes = shape_region(plan, count, pixel_bytes);
        const int64_t limit = plan->region_pixels <= request->least_pixels ? LARGE_REGION_BYTES : request->region_bytes;
        *(plan->region_pixels <= most_pixels && bytes <= limit ? &fits : &too_many) = count;
    }
    return fits;
}

// Two threads usually share out the pixels. Where the weights are larger than the input they share out the blocks
// instead, so that each reads only its own part of the weights. An operator that converts its input would then do so on
// both, which pays only for few pixels.
static int64_t region_pixels_for_few(const bm_region_plan *plan, const bm_region_request *request, int64_t pixels) {
    const bool has_own = request->least_own_pixels && pixels >= plan->cut.threads * request->least_own_pixels;
    const bool shares_blocks =
        !has_own && (request->least_own_pixels || request->weight_bytes > (double)pixels * plan->pixel_bytes) &&
        (request->blocks % plan->cut.threads == 0 || request->blocks >= bm_tasks_for(plan->cut.threads));
    if (plan->cut.threads == 1 || shares_blocks) return request->most_pixels;
    const int64_t each = bm_divide_up(pixels, plan->cut.threads);
    const int64_t parts =
        bm_clamp(each / (4 * request->least_pixels), 1, bm_tasks_for(plan->cut.threads) / plan->cut.threads);
    return bm_min(request->most_pixels, bm_max(bm_divide_up(each, parts), request->tile_pixels));
}

// Regions are whole lines if those are enough to go round. Otherwise they are tiles, which shrink until they are.
static int64_t region_pixels_for_many(bm_region_plan *plan, const bm_region_request *request, int64_t pixels) {
    const int64_t line = plan->output[3], wanted = bm_divide_up(plan->cut.threads, plan->cut.blocks);
    while (plan->tile_pixels % (2 * LEAST_TILE_PIXELS) == 0 && pixels < 16 * wanted * plan->tile_pixels)
        plan->tile_pixels /= 2;
    const bool by_lines = line < pixels && line <= request->most_pixels && 2 * (pixels / line) >= wanted;
    const int64_t tile = by_lines ? line : plan->tile_pixels;
    const double fetched_per_pixel = FETCHED_BYTES_PER_CYCLE * request->pixel_cycles;
    const bm_band_costs costs = {bm_divide_up(pixels, tile), bm_max(request->most_pixels / tile, 1), plan->cut.blocks,
                                 .block_cost = request->weight_bytes / (tile * fetched_per_pixel),
                                 .tile_cost = plan->cut.blocks * plan->pixel_bytes / fetched_per_pixel};
    return tile * bm_choose_band(&costs, plan->cut.threads);
}

static double choose_region(bm_region_plan *plan, const bm_region_request *request, int64_t pixels,
                            int64_t staged_pixel_bytes) {
    const int64_t most_pixels = bm_are_many(plan->cut.threads) ? region_pixels_for_many(plan, request, pixels)
                                                               : region_pixels_for_few(plan, request, pixels);
    int64_t count;
    plan->cut.bands = 1;
    while (!(count = largest_count(plan, request, most_pixels, staged_pixel_bytes)) && plan->cut_axis < 3)
        plan->cut.bands *= plan->output[plan->cut_axis++];

    const int64_t extent = plan->output[plan->cut_axis];
    int64_t parts = bm_divide_up(extent, bm_max(count, 1));
    if (parts > plan->cut.threads && plan->cut.bands == 1) parts = bm_round_up(parts, plan->cut.threads);
    count = bm_divide_up(extent, parts);
    if (plan->cut_axis == 3 && count > plan->tile_pixels) count = bm_min(bm_round_up(count, plan->tile_pixels), extent);
    plan->cut.bands *= bm_divide_up(extent, count);
    const int64_t tasks = bm_small_tasks_for(plan->cut.threads, pixels * request->pixel_cycles);
    plan->cut.parts = bm_min(plan->cut.blocks, bm_divide_up(tasks, plan->cut.bands));
    return shape_region(plan, count, staged_pixel_bytes);
}

// A window of one tap that visits every pixel makes the whole input one line.
static bool flatten_if_pointwise(bm_region_plan *plan, int64_t pixels) {
    for (int axis = 0; axis < 3; axis++) {
        const bool steps_by_one = plan->window.stride[axis] == 1 || plan->output[axis + 1] == 1;
        if (plan->window.kernel[axis] > 1 || plan->pad[axis] || !steps_by_one ||
            plan->input[axis + 1] != plan->output[axis + 1])
            return false;
    }
    for (int axis = 0; axis < 4; axis++) plan->input[axis] = plan->output[axis] = axis < 3 ? 1 : pixels;
    plan->window.stride[2] = plan->window.dilation[2] = 1;
    return true;
}

static void fill_pixel_offsets(const bm_region_plan *plan, int32_t *offsets) {
    int64_t filled = 1;
    for (int axis = 3; axis >= 0; axis--) {
        for (int64_t index = 1; index < plan->region[axis]; index++)
            for (int64_t pixel = 0; pixel < filled; pixel++)
                offsets[index * filled + pixel] = offsets[pixel] + index * plan->axes[axis].pixel_step;
        filled *= plan->region[axis];
    }
}

static void stage_input(bm_region_plan *plan, bm_isa isa) {
    plan->stage_line = BM_PICK_KERNELS(bm_stage, isa)->line;
    plan->staged_bytes = bm_round_up(plan->input_bytes, BM_CACHE_LINE) + STAGING_SLACK;
    bm_add_region_scratch(plan, plan->staged_bytes);
}

bm_status bm_region_plan_create(const bm_region_request *request, const bm_extents *extents,
                                bm_region_function *compute, size_t plan_bytes, int64_t steps, bm_plan **created) {
    const bm_conv_shape *shape = &request->shape;
    bm_region_plan draft = {.cut = {.compute = bm_compute_region, .blocks = request->blocks},
                            .compute = compute,
                            .format = request->format,
                            .window = shape->window,
                            .tile_pixels = request->tile_pixels,
                            .has_addend = request->has_addend,
                            .element_bytes = request->element_bytes,
                            .pixel_bytes = shape->in_channels * request->element_bytes};
    int64_t pixels = 1;
    for (int axis = 0; axis < 4; axis++) {
        draft.input[axis] = axis ? extents->input[axis - 1] : extents->batch;
        draft.output[axis] = axis ? extents->output[axis - 1] : extents->batch;
        pixels *= draft.output[axis];
        if (axis) draft.pad[axis - 1] = extents->pad[axis - 1];
    }
    // With few pixels, fetching large weights takes longer than multiplying them.
    const double fetch_cycles = pixels ? (request->weight_bytes - CACHED_BYTES) / FETCHED_BYTES_PER_CYCLE : 0;
    draft.cut.threads = bm_threads_for(fmax(pixels * request->pixel_cycles, fetch_cycles));

    const bool converts = request->format.conversion != BM_STAGE_BYTES;
    const bool stages =
        !flatten_if_pointwise(&draft, pixels) || converts || request->format.flip || !request->reads_exactly;
    int64_t pitch = draft.pixel_bytes * (converts ? 2 : 1);
    if (pixels && choose_region(&draft, request, pixels, pitch) > INT32_MAX)
        return bm_fail(BM_NO_MEMORY, "one window of the kernel spans more than 2 GiB of input");
    for (int axis = 3; axis >= 0; axis--) {
        bm_staged_axis *staged = &draft.axes[axis];
        staged->pitch = pitch;
        staged->pixel_step *= pitch;
        staged->tap_step *= pitch;
        pitch *= staged->runs * staged->length;
    }
    draft.input_bytes = pitch;
    draft.cut.units = bm_divide_up(draft.region_pixels, draft.tile_pixels);
    if (stages) stage_input(&draft, request->isa);

    bm_region_plan *plan = bm_plan_create(plan_bytes + (draft.region_pixels + steps) * sizeof(int32_t), bm_run_bands);
    if (!plan) return BM_NO_MEMORY;
    draft.cut.base = plan->cut.base;
    bm_add_region_scratch(&draft, draft.region_pixels * request->pixel_scratch_bytes);
    const double products =
        (double)shape->out_channels * bm_window_taps(&shape->window) * (shape->in_channels / shape->groups);
    draft.cut.base.cost.work = pixels * bm_conv_work(products, request->pixel_cycles);
    *plan = draft;
    plan->step_offsets = (int32_t *)((uint8_t *)plan + plan_bytes);
    plan->pixel_offsets = plan->step_offsets + steps;
    fill_pixel_offsets(plan, plan->step_offsets + steps);
    *created = &plan->cut.base;
    return BM_OK;
}

void bm_join_region_input(bm_region_plan *plan, bm_isa isa, const bm_joined_input *input) {
    if (!input->range_count) return;
    if (!plan->stage_line) stage_input(plan, isa);
    plan->stage_joined = BM_PICK_KERNELS(bm_stage, isa)->joined;
    plan->joined = input;
}

int64_t bm_add_region_scratch(bm_region_plan *plan, int64_t bytes) {
    const int64_t start = plan->cut.worker_bytes - plan->staged_bytes;
    plan->cut.worker_bytes += bm_round_up(bytes, BM_CACHE_LINE);
    plan->cut.base.cost.scratch_bytes = plan->cut.threads * plan->cut.worker_bytes;
    return start;
}

int32_t bm_tap_offset(const bm_region_plan *plan, int64_t tap) {
    int64_t offset = 0;
    for (int axis = 2; axis >= 0; axis--) {
        offset += tap % plan->window.kernel[axis] * plan->axes[axis + 1].tap_step;
        tap /= plan->window.kernel[axis];
    }
    return offset;
}
