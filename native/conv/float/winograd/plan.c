// A task is some panels of one band of patches. Unless threads share the bands (runtime/threads/bands.h), each
// transforms a band's inputs when it first gets a task in it.
#include "base/plan.h"

#include "conv/float/plans.h"
#include "conv/float/winograd/winograd.h"
#include "conv/staging/stage.h"
#include "runtime/threads/bands.h"
#include "runtime/threads/thread_pool.h"

#include <string.h>

enum {
    BAND_BYTES = 256 << 10, // of transformed inputs: each panel reads them again, so they should stay in L2
    // Each band reads all the weights. Large ones come from far away, and need more patches to repay that.
    LARGE_WEIGHT_BYTES = 3 << 20,
    FEWEST_PATCHES = 18,
    FEWEST_PATCHES_FOR_LARGE_WEIGHTS = 54,
    MOST_PATCHES = 72,
    FETCH_PATCHES = 8, // fetching a panel's weights takes as long as multiplying them by so many
    LINE_FLOATS = BM_CACHE_LINE / 4,
};

typedef struct {
    bm_plan base;
    const bm_joined_input *input;
    const bm_gemm_kernel *product;
    const bm_float_winograd_kernels *transforms;
    bm_winograd_band band; // the fields that all bands share
    bm_outputs outputs;
    int64_t points, patches, bands, panels, parts;
    int64_t pieces;                   // in which a first loop transforms each band, or 0
    int64_t channel_pitch;            // in floats
    int64_t patch_bytes, point_bytes; // of the products' rows, which are [patch][point][channel]
    int64_t products_at, zeros_at, worker_bytes;
    int threads;
} winograd_plan;

typedef struct {
    const winograd_plan *plan;
    const void *const *inputs;
    bm_outputs outputs;
    uint8_t *scratch;
} winograd_call;

typedef struct {
    int64_t band; // whose inputs are transformed
    _Alignas(BM_CACHE_LINE) uint8_t rows[];
} worker_scratch;

// Bands are whole tiles, but for the last.
static int64_t band_start(const winograd_plan *plan, int64_t band) {
    const int64_t rows = plan->product->rows;
    return bm_min(plan->patches, bm_part_start(bm_divide_up(plan->patches, rows), plan->bands, band) * rows);
}

// Rows that need converting pass through `floats`, one patch at a time, while they are still in the nearest cache.
static void transform_inputs(const winograd_call *call, bm_winograd_band band, uint8_t *rows, worker_scratch *own) {
    const winograd_plan *plan = call->plan;
    const bm_matrix *matrix = &band.layout->matrix;
    float *floats = (float *)(own->rows + plan->products_at);
    band.zeros = memset(own->rows + plan->zeros_at, 0, 4 * plan->channel_pitch);
    const bm_channel_range whole = {0, matrix->depth, matrix->depth};
    const bm_channel_range *range = plan->input->range_count ? plan->input->ranges : &whole;
    const bool converts = plan->product->convert;
    const int64_t pitch = converts ? plan->channel_pitch | LINE_FLOATS : plan->point_bytes / 4;
    for (int64_t patch = 0; patch < band.patches; patch++, rows += plan->patch_bytes) {
        float *to = converts ? floats : (float *)rows;
        for (int64_t index = 0, channel = 0; channel < matrix->depth; channel += range[index++].count)
            plan->transforms->transform_inputs(&band, patch, call->inputs[index], range + index, to + channel, pitch);
        if (converts)
            plan->product->convert(&(bm_conversion){matrix, bm_rows_of(floats, plan->points, 4 * pitch, matrix->depth),
                                                    rows, .pitch = plan->point_bytes});
    }
}

static void compute_panel(const winograd_call *call, const bm_winograd_band *band, int64_t column, const uint8_t *rows,
                          float *products) {
    const winograd_plan *plan = call->plan;
    const bm_matrix *matrix = &band->layout->matrix;
    const int64_t count = bm_min(plan->product->width, matrix->columns - column);
    const int64_t width = bm_round_up(count, matrix->column_unit);
    const uint8_t *packed =
        (const uint8_t *)band->layout + bm_winograd_matrix_at(band->layout, plan->points, column, count, 0);
    bm_gemm_job job = {matrix,
                       bm_rows_of(rows, band->patches, plan->patch_bytes, matrix->depth),
                       bm_packed_columns(matrix, packed, width),
                       .outputs = {.first = products, .pitch = plan->points * width},
                       .own_rows_width = width,
                       .row_shift = plan->point_bytes,
                       .outputs_are_cached = true};
    job.columns.count *= plan->points, job.columns.column_bytes = bm_packed_bytes(matrix, width) / width;
    plan->product->multiply(&job);
    const bm_outputs outputs = bm_outputs_from(call->outputs, 0, column);
    plan->transforms->transform_outputs(band, products, width, count, &outputs);
}

static worker_scratch *scratch_of(const winograd_call *call, int64_t worker) {
    return (worker_scratch *)(call->scratch + worker * call->plan->worker_bytes);
}

static bm_winograd_band band_of(const winograd_plan *plan, int64_t number) {
    bm_winograd_band band = plan->band;
    band.first_patch = band_start(plan, number);
    band.patches = band_start(plan, number + 1) - band.first_patch;
    return band;
}

static void transform_piece(const void *context, int64_t task, int worker) {
    const winograd_call *call = context;
    const winograd_plan *plan = call->plan;
    const int64_t number = task / plan->pieces, piece = task % plan->pieces;
    bm_winograd_band band = band_of(plan, number);
    const int64_t first = bm_part_start(band.patches, plan->pieces, piece);
    band.first_patch += first, band.patches = bm_part_start(band.patches, plan->pieces, piece + 1) - first;
    transform_inputs(call, band, scratch_of(call, number)->rows + first * plan->patch_bytes, scratch_of(call, worker));
}

static void run_task(const void *context, int64_t task, int worker) {
    const winograd_call *call = context;
    const winograd_plan *plan = call->plan;
    const int64_t number = task / plan->parts, part = task % plan->parts;
    worker_scratch *scratch = scratch_of(call, worker);
    uint8_t *rows = scratch_of(call, plan->pieces ? number : worker)->rows;
    const bm_winograd_band band = band_of(plan, number);
    if (!plan->pieces && scratch->band != number) transform_inputs(call, band, rows, scratch);
    scratch->band = number;
    const int64_t end = bm_part_start(plan->panels, plan->parts, part + 1);
    for (int64_t panel = bm_part_start(plan->panels, plan->parts, part); panel < end; panel++)
        compute_panel(call, &band, panel * plan->product->width, rows, (float *)(scratch->rows + plan->products_at));
}

static bm_status run(const bm_plan *base, const void *const *inputs, void *output, void *scratch) {
    const winograd_plan *plan = (const winograd_plan *)base;
    if (!plan->patches) return BM_OK;
    winograd_call call = {plan, inputs, plan->outputs, scratch};
    call.outputs.first = output;
    call.outputs.addend = plan->outputs.epilogue.addend ? inputs[bm_residual_index(plan->input)] : NULL;
    for (int worker = 0; worker < plan->threads; worker++) scratch_of(&call, worker)->band = -1;
    bm_parallel_for(plan->bands * plan->pieces, plan->threads, transform_piece, &call);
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

static void cut_into_tasks(winograd_plan *plan) {
    const bm_float_layout *layout = plan->band.layout;
    const int64_t fewest =
        layout->header.bytes > LARGE_WEIGHT_BYTES ? FEWEST_PATCHES_FOR_LARGE_WEIGHTS : FEWEST_PATCHES;
    const int64_t most = bm_clamp(BAND_BYTES / plan->patch_bytes, fewest, MOST_PATCHES), tile = plan->product->rows;
    plan->panels = bm_divide_up(layout->matrix.columns, plan->product->width);
    plan->bands = bm_max(1, bm_divide_up(plan->patches, most));
    if (bm_are_many(plan->threads)) {
        const bm_band_costs costs = {bm_divide_up(plan->patches, tile), most / tile, plan->panels,
                                     .block_cost = (double)FETCH_PATCHES / tile, .tile_cost = 0.5};
        plan->bands = bm_divide_up(costs.tiles, bm_choose_band(&costs, plan->threads));
    } else if (plan->patches >= plan->threads * fewest) {
        plan->bands = bm_round_up(plan->bands, plan->threads);
    }
    const int64_t tasks = bm_small_tasks_for(plan->threads, plan->base.cost.work / 16);
    plan->parts = bm_min(plan->panels, bm_divide_up(tasks, plan->bands));
    if (plan->parts > 1 && bm_shares_bands(plan->threads, plan->bands))
        plan->pieces = bm_min(band_start(plan, 1), bm_divide_up(bm_tasks_for(plan->threads), plan->bands));
}

bm_status bm_float_winograd_plan(const bm_float_layout *layout, const bm_extents *extents, const bm_joined_input *input,
                                 const bm_float_epilogue *epilogue, bm_plan **created) {
    winograd_plan *plan = bm_plan_create(sizeof *plan, run);
    if (!plan) return BM_NO_MEMORY;
    const bm_matrix *matrix = &layout->matrix;
    const int64_t points = bm_winograd_points(&layout->options);
    plan->input = input, plan->outputs = bm_outputs_of(layout, epilogue), plan->points = points;
    plan->product = bm_kernel_of(matrix), plan->transforms = BM_PICK_KERNELS(bm_float_winograd, matrix->isa);

    // A window of one column takes the image as if it were transposed.
    const bool runs_down = layout->options.shape.window.kernel[1] > layout->options.shape.window.kernel[2];
    bm_winograd_band *band = &plan->band;
    band->layout = layout, band->form = bm_winograd_form_of(&layout->options);
    band->down = axis_of(extents, runs_down ? 2 : 1, band->form.axes == 2 ? band->form.patch : 1);
    band->across = axis_of(extents, runs_down ? 1 : 2, band->form.patch);
    plan->patches = extents->batch * band->down.patches * band->across.patches;
    plan->base.cost.work = (double)plan->patches * points * matrix->depth * matrix->columns;
    plan->threads = bm_threads_for(plan->base.cost.work / 16);

    plan->channel_pitch = bm_round_up(matrix->depth, LINE_FLOATS);
    // An odd number of cache lines keeps the points of a patch, and the rows of a tile, in different sets of the cache.
    const int64_t row_bytes = plan->product->convert ? matrix->row_bytes : 4 * plan->channel_pitch;
    plan->point_bytes = row_bytes % (4 * BM_CACHE_LINE) ? row_bytes : row_bytes + BM_CACHE_LINE;
    plan->patch_bytes = bm_round_up(points * plan->point_bytes, BM_CACHE_LINE) | BM_CACHE_LINE;
    cut_into_tasks(plan);

    const int64_t most_patches = band_start(plan, 1);
    plan->products_at = most_patches * plan->patch_bytes;
    plan->zeros_at =
        plan->products_at + 4 * points * bm_max(most_patches * plan->product->width, plan->channel_pitch | LINE_FLOATS);
    plan->worker_bytes = bm_round_up(sizeof(worker_scratch) + plan->zeros_at + 4 * plan->channel_pitch, BM_CACHE_LINE);
    plan->base.cost.scratch_bytes = plan->threads * plan->worker_bytes;
    *created = &plan->base;
    return BM_OK;
}
