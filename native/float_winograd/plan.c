// A task is some panels of one band of patches. Each thread transforms a band's inputs when it first gets a task in it.
#include "base/plan.h"

#include "base/compiler.h"
#include "float_conv/plans.h"
#include "runtime/threads/thread_pool.h"
#include "staging/stage.h"

#include <string.h>

enum {
    BAND_BYTES = 256 << 10, // of transformed inputs: each panel reads them again, so they should stay in L2
    // Each band reads all the weights. Large ones come from far away, and need more patches to repay that.
    LARGE_WEIGHT_BYTES = 3 << 20,
    FEWEST_PATCHES = 18,
    FEWEST_PATCHES_FOR_LARGE_WEIGHTS = 54,
    MOST_PATCHES = 72,
    LINE_FLOATS = BM_CACHE_LINE / 4,
};

typedef struct {
    bm_plan base;
    const bm_joined_input *input;
    bm_winograd_band band; // the fields that all bands share
    int64_t patches, bands, parts, products_at, zeros_at, worker_bytes;
    int threads;
} winograd_plan;

typedef struct {
    const winograd_plan *plan;
    const void *const *inputs;
    const float *residual;
    float *y;
    uint8_t *scratch;
} winograd_call;

typedef struct {
    int64_t band; // whose inputs are transformed
    _Alignas(BM_CACHE_LINE) float floats[];
} worker_scratch;

// Bands are whole tiles, but for the last.
static int64_t band_start(const winograd_plan *plan, int64_t band) {
    const int64_t tiles = bm_divide_up(plan->patches, BM_WINOGRAD_TILE_ROWS);
    return bm_min(plan->patches, bm_part_start(tiles, plan->bands, band) * BM_WINOGRAD_TILE_ROWS);
}

static void transform_inputs(const winograd_call *call, const bm_winograd_band *band) {
    const bm_joined_input *input = call->plan->input;
    const int64_t depth = band->layout->header.shape.in_channels;
    const bm_channel_range whole = {0, depth, depth}, *range = input->range_count ? input->ranges : &whole;
    for (int64_t index = 0, channel = 0; channel < depth; channel += range[index++].count)
        BM_PICK_KERNELS(bm_float_winograd, band->layout->header.isa)
            ->transform_inputs(band, call->inputs[index], range + index, channel);
}

static void run_task(const void *context, int64_t task, int worker) {
    const winograd_call *call = context;
    const winograd_plan *plan = call->plan;
    const bm_winograd_layout *layout = plan->band.layout;
    const bm_float_winograd_kernels *kernels = BM_PICK_KERNELS(bm_float_winograd, layout->header.isa);
    const int64_t number = task / plan->parts, part = task % plan->parts;
    worker_scratch *scratch = (worker_scratch *)(call->scratch + worker * plan->worker_bytes);
    bm_winograd_band band = plan->band;
    band.first_patch = band_start(plan, number);
    band.patches = band_start(plan, number + 1) - band.first_patch;
    band.transformed = scratch->floats;
    band.products = scratch->floats + plan->products_at;
    band.zeros = memset(scratch->floats + plan->zeros_at, 0, 4 * band.channel_pitch);
    if (scratch->band != number) transform_inputs(call, &band);
    scratch->band = number;
    const int64_t end = bm_part_start(layout->panels, plan->parts, part + 1);
    for (int64_t panel = bm_part_start(layout->panels, plan->parts, part); panel < end; panel++)
        kernels->compute_panel(&band, panel, call->residual, call->y);
}

static bm_status run(const bm_plan *base, const void *const *inputs, void *output, void *scratch) {
    const winograd_plan *plan = (const winograd_plan *)base;
    if (!plan->patches) return BM_OK;
    const float *residual = plan->band.layout->has_residual ? inputs[bm_residual_index(plan->input)] : NULL;
    const winograd_call call = {plan, inputs, residual, output, scratch};
    for (int worker = 0; worker < plan->threads; worker++)
        ((worker_scratch *)(call.scratch + worker * plan->worker_bytes))->band = -1;
    bm_parallel_for(plan->bands * plan->parts, plan->threads, run_task, &call);
    return BM_OK;
}

// `axis` is 1 or 2 of the extents.
static bm_winograd_axis axis_of(const bm_extents *extents, int axis, int patch) {
    return (bm_winograd_axis){
        .inputs = extents->input[axis],
        .outputs = extents->output[axis],
        .pad = extents->pad[axis],
        .input_step = axis == 1 ? extents->input[2] : 1,
        .output_step = axis == 1 ? extents->output[2] : 1,
        .patches = bm_divide_up(extents->output[axis], patch),
    };
}

bm_status bm_float_winograd_plan(const bm_winograd_layout *layout, const bm_extents *extents,
                                 const bm_joined_input *input, bm_activation activation, bm_plan **created) {
    winograd_plan *plan = bm_plan_create(sizeof *plan, run);
    if (!plan) return BM_NO_MEMORY;
    const int64_t depth = layout->header.shape.in_channels, points = layout->points;
    bm_winograd_band *band = &plan->band;
    plan->input = input;
    band->layout = layout, band->activation = activation;
    band->down = axis_of(extents, layout->runs_down ? 2 : 1, layout->axes == 2 ? layout->patch : 1);
    band->across = axis_of(extents, layout->runs_down ? 1 : 2, layout->patch);
    plan->patches = extents->batch * band->down.patches * band->across.patches;
    plan->base.cost.work = (double)plan->patches * points * depth * layout->header.shape.out_channels;
    plan->threads = bm_threads_for(plan->base.cost.work / 16);

    const bool large = layout->header.bytes > LARGE_WEIGHT_BYTES;
    const int64_t fewest = large ? FEWEST_PATCHES_FOR_LARGE_WEIGHTS : FEWEST_PATCHES;
    plan->bands =
        bm_max(1, bm_divide_up(plan->patches, bm_clamp(BAND_BYTES / (4 * points * depth), fewest, MOST_PATCHES)));
    if (plan->patches >= plan->threads * fewest) plan->bands = bm_round_up(plan->bands, plan->threads);
    plan->parts = bm_min(layout->panels, bm_divide_up(bm_tasks_for(plan->threads), plan->bands));

    // An odd number of cache lines between points keeps a patch's stores in different sets of the cache.
    const int64_t most_patches = band_start(plan, 1);
    band->channel_pitch = bm_round_up(depth, LINE_FLOATS);
    band->point_pitch = most_patches * band->channel_pitch | LINE_FLOATS;
    plan->products_at = points * band->point_pitch;
    plan->zeros_at = plan->products_at + points * most_patches * layout->panel_width;
    plan->worker_bytes =
        bm_round_up(sizeof(worker_scratch) + 4 * (plan->zeros_at + band->channel_pitch), BM_CACHE_LINE);
    plan->base.cost.scratch_bytes = plan->threads * plan->worker_bytes;
    *created = &plan->base;
    return BM_OK;
}
