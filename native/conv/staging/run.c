#include "conv/staging/run.h"

#include "base/compiler.h"
#include "runtime/threads/thread_pool.h"

typedef struct {
    const bm_region_plan *plan;
    const void *const *inputs;
    const void *addend, *shared;
    void *output;
    uint8_t *scratch; // for each worker: the number of the region that it has staged, that region, the operator's share
} region_run;

// Stages `length` pixels of an input line from `first` on; either end may lie in the padding. `line` is the number of
// the line's first pixel.
static void stage_pixels(const region_run *run, uint8_t *staged, int64_t line, int64_t first, int64_t length) {
    const bm_region_plan *plan = run->plan;
    const int64_t pitch = plan->axes[3].pitch, before = bm_clamp(-first, 0, length), start = line + first + before;
    const int64_t inside = bm_clamp(plan->input[3] - first - before, 0, length - before),
                  after = length - before - inside;
    if (!plan->joined) {
        const uint8_t *source = inside ? (const uint8_t *)run->inputs[0] + start * plan->pixel_bytes : NULL;
        plan->stage_line(&plan->format, staged, before * pitch, source, inside * pitch, after * pitch);
        return;
    }
    const bm_stage_sources sources = {plan->joined, run->inputs, plan->element_bytes};
    plan->stage_line(&plan->format, staged, before * pitch, NULL, 0, 0);
    plan->stage_joined(&plan->format, staged + before * pitch, &sources, start, inside);
    plan->stage_line(&plan->format, staged + (before + inside) * pitch, after * pitch, NULL, 0, 0);
}

// `origin` is the input coordinate of the region's first item on each axis, and `pixel` the number of the first pixel
// of the slice that this axis runs through.
static void stage_axis(const region_run *run, int axis, const int64_t origin[4], uint8_t *staged, int64_t pixel) {
    const bm_region_plan *plan = run->plan;
    const bm_staged_axis *layout = &plan->axes[axis];
    int64_t inner_pixels = 1;
    for (int inner = axis + 1; inner < 4; inner++) inner_pixels *= plan->input[inner];

    const int64_t items = axis == 3 && layout->item_step == 1 ? layout->length : 1; // staged in one go
    for (int64_t number = 0; number < layout->runs; number++) {
        for (int64_t item = 0; item < layout->length; item += items, staged += items * layout->pitch) {
            const int64_t at = origin[axis] + number * layout->run_step + item * layout->item_step;
            if (axis == 3)
                stage_pixels(run, staged, pixel, at, items);
            else if (at >= 0 && at < plan->input[axis])
                stage_axis(run, axis + 1, origin, staged, pixel + at * inner_pixels);
            else
                plan->stage_line(&plan->format, staged, layout->pitch, NULL, 0, 0);
        }
    }
}

BM_INLINE bm_region take_region(const region_run *run, int64_t index, int worker, bool needs_input) {
    const bm_region_plan *plan = run->plan;
    const int cut = plan->cut_axis;
    const int64_t count = plan->region[cut], parts = bm_divide_up(plan->output[cut], count),
                  inner = plan->region_pixels / count;

    bm_region region = {.index = index, .shared = run->shared};
    const int64_t first = region.index % parts * count;
    region.first_pixel = (region.index / parts * plan->output[cut] + first) * inner;
    region.pixels = bm_min(count, plan->output[cut] - first) * inner;

    uint8_t *scratch = run->scratch + worker * plan->worker_bytes, *staged = scratch + BM_CACHE_LINE;
    int64_t *staged_region = (int64_t *)scratch;
    region.scratch = staged + plan->staged_bytes;
    region.prepared = (uint8_t *)region.scratch + (plan->prepare ? index - worker : 0) * plan->worker_bytes;
    if (!needs_input) return region;
    region.input = plan->stage_line ? staged : (const uint8_t *)run->inputs[0] + region.first_pixel * plan->pixel_bytes;
    region.input_bytes = plan->stage_line ? plan->input_bytes : region.pixels * plan->pixel_bytes;
    region.is_new = *staged_region != region.index;
    *staged_region = region.index;
    if (plan->stage_line && region.is_new) {
        int64_t origin[4], rest = region.first_pixel;
        for (int axis = 3; axis > 0; rest /= plan->output[axis--])
            origin[axis] = rest % plan->output[axis] * plan->window.stride[axis - 1] - plan->pad[axis - 1];
        origin[0] = rest;
        stage_axis(run, 0, origin, staged, 0);
    }
    return region;
}

static int64_t pieces_of_region(const bm_region_plan *plan) {
    return bm_min(bm_divide_up(plan->region_pixels, plan->tile_pixels),
                  bm_divide_up(bm_tasks_for(plan->threads), plan->regions));
}

static void prepare_piece(const void *context, int64_t task, int worker) {
    const region_run *run = context;
    const bm_region_plan *plan = run->plan;
    const int64_t pieces = pieces_of_region(plan), piece = task % pieces, tile = plan->tile_pixels;
    const bm_region region = take_region(run, task / pieces, worker, true);
    const int64_t tiles = bm_divide_up(region.pixels, tile), first = bm_part_start(tiles, pieces, piece) * tile;
    if (first < region.pixels)
        plan->prepare(plan, &region, first, bm_min(bm_part_start(tiles, pieces, piece + 1) * tile, region.pixels));
}

static void run_task(const void *context, int64_t task, int worker) {
    const region_run *run = context;
    const bm_region_plan *plan = run->plan;
    const bm_region region = take_region(run, task / plan->block_parts, worker, !plan->prepare);
    const int64_t part = task % plan->block_parts;
    plan->compute(plan, &region, bm_part_start(plan->blocks, plan->block_parts, part),
                  bm_part_start(plan->blocks, plan->block_parts, part + 1), run->addend, run->output);
}

bm_status bm_run_regions(const bm_plan *plan, const void *const *inputs, void *output, void *scratch) {
    return bm_run_regions_sharing((const bm_region_plan *)plan, inputs, output, scratch, NULL);
}

bm_status bm_run_regions_sharing(const bm_region_plan *plan, const void *const *inputs, void *output, void *scratch,
                                 const void *shared) {
    const region_run run = {plan,   inputs, plan->has_addend ? inputs[bm_residual_index(plan->joined)] : NULL,
                            shared, output, scratch};
    for (int worker = 0; worker < plan->threads; worker++) *(int64_t *)(run.scratch + worker * plan->worker_bytes) = -1;
    if (plan->prepare) bm_parallel_for(plan->regions * pieces_of_region(plan), plan->threads, prepare_piece, &run);
    bm_parallel_for(plan->regions * plan->block_parts, plan->threads, run_task, &run);
    return BM_OK;
}
