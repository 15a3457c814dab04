// A task is some panels of one band of patches. Unless threads share the bands (runtime/threads/bands.h), each
// transforms a band's inputs when it first gets a task in it.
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
    bm_band_plan cut; // a unit is a patch, and a block is a panel
    const bm_joined_input *input;
    const bm_gemm_kernel *product;
    const bm_float_winograd_kernels *transforms;
    bm_winograd_band band; // the fields that all bands share
    bm_outputs outputs;
    int64_t points, patches;
    int64_t channel_pitch;            // in floats
    int64_t patch_bytes, point_bytes; // of the products' rows, which are [patch][point][channel]
    int64_t products_at, zeros_at;
} winograd_plan;

// Bands are whole tiles, but for the last.
static int64_t band_start(const winograd_plan *plan, int64_t band) {
    const int64_t rows = plan->product->rows;
    return bm_min(plan->patches, bm_part_start(bm_divide_up(plan->patches, rows), plan->cut.bands, band) * rows);
}

static bm_winograd_band band_of(const winograd_plan *plan, int64_t number) {
    bm_winograd_band band = plan->band;
    band.first_patch = band_start(plan, number);
    band.patches = band_start(plan, number + 1) - band.first_patch;
    return band;
}

// Rows that need converting pass through `floats`, one patch at a time, while they are still in the nearest cache.
static void transform_inputs(const bm_band_plan *cut, const bm_band *task, int64_t first, int64_t end) {
    const winograd_plan *plan = (const winograd_plan *)cut;
    bm_winograd_band band = band_of(plan, task->number);
    const bm_matrix *matrix = &band.layout->matrix;
    float *floats = (float *)(task->scratch + plan->products_at);
    band.zeros = memset(task->scratch + plan->zeros_at, 0, 4 * plan->channel_pitch);
    const bm_channel_range whole = {0, matrix->depth, matrix->depth};
    const bm_channel_range *range = plan->input->range_count ? plan->input->ranges : &whole;
    const bool converts = plan->product->convert;
    const int64_t pitch = converts ? plan->channel_pitch | LINE_FLOATS : plan->point_bytes / 4;
    for (int64_t patch = first; patch < bm_min(end, band.patches); patch++) {
        uint8_t *rows = task->prepared + patch * plan->patch_bytes;
        float *to = converts ? floats : (float *)rows;
        for (int64_t index = 0, channel = 0; channel < matrix->depth; channel += range[index++].count)
            plan->transforms->transform_inputs(&band, patch, task->inputs[index], range + index, to + channel, pitch);
        if (converts)
            plan->product->convert(&(bm_conversion){matrix, bm_rows_of(floats, plan->points, 4 * pitch, matrix->depth),
                                                    rows, .pitch = plan->point_bytes});
    }
}

static void compute_panel(const winograd_plan *plan, const bm_band *task, const bm_winograd_band *band,
                          int64_t column) {
    float *products = (float *)(task->scratch + plan->products_at);
    const bm_matrix *matrix = &band->layout->matrix;
    const int64_t count = bm_min(plan->product->width, matrix->columns - column);
    const int64_t width = bm_round_up(count, matrix->column_unit);
    const uint8_t *packed =
        (const uint8_t *)band->layout + bm_winograd_matrix_at(band->layout, plan->points, column, count, 0);
    bm_gemm_job job = {matrix,
                       bm_rows_of(task->prepared, band->patches, plan->patch_bytes, matrix->depth),
                       bm_packed_columns(matrix, packed, width),
                       .outputs = {.first = products, .pitch = plan->points * width},
                       .own_rows_width = width,
                       .row_shift = plan->point_bytes,
                       .outputs_are_cached = true};
    job.columns.count *= plan->points, job.columns.column_bytes = bm_packed_bytes(matrix, width) / width;
    plan->product->multiply(&job);
    const bm_outputs all = bm_outputs_in(plan->outputs, task->output, task->inputs + bm_residual_index(plan->input));
    const bm_outputs outputs = bm_outputs_from(all, 0, column);
    plan->transforms->transform_outputs(band, products, width, count, &outputs);
}

static void compute(const bm_band_plan *cut, const bm_band *task, int64_t first, int64_t end) {
    const winograd_plan *plan = (const winograd_plan *)cut;
    if (task->is_new) transform_inputs(cut, task, 0, cut->units);
    const bm_winograd_band band = band_of(plan, task->number);
    for (int64_t panel = first; panel < end; panel++) compute_panel(plan, task, &band, panel * plan->product->width);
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
    bm_band_plan *cut = &plan->cut;
    const bm_float_layout *layout = plan->band.layout;
    const int64_t fewest =
        layout->header.bytes > LARGE_WEIGHT_BYTES ? FEWEST_PATCHES_FOR_LARGE_WEIGHTS : FEWEST_PATCHES;
    const int64_t most = bm_clamp(BAND_BYTES / plan->patch_bytes, fewest, MOST_PATCHES), tile = plan->product->rows;
    cut->blocks = bm_divide_up(layout->matrix.columns, plan->product->width);
    cut->bands = bm_divide_up(plan->patches, most);
    if (bm_are_many(cut->threads)) {
        const bm_band_costs costs = {bm_divide_up(plan->patches, tile), most / tile, cut->blocks,
                                     .block_cost = (double)FETCH_PATCHES / tile, .tile_cost = 0.5};
        cut->bands = bm_divide_up(costs.tiles, bm_choose_band(&costs, cut->threads));
    } else if (plan->patches >= cut->threads * fewest) {
        cut->bands = bm_round_up(cut->bands, cut->threads);
    }
    const int64_t tasks = bm_small_tasks_for(cut->threads, cut->base.cost.work / 16);
    cut->parts = bm_min(cut->blocks, bm_divide_up(tasks, cut->bands));
    cut->units = band_start(plan, 1), cut->compute = compute;
    if (cut->parts > 1 && bm_shares_bands(cut->threads, cut->bands)) cut->prepare = transform_inputs;
}

bm_status bm_float_winograd_plan(const bm_product_step *step, bm_plan **created) {
    const bm_float_layout *layout = step->packed;
    const bm_extents *extents = &step->extents;
    winograd_plan *plan = bm_plan_create(sizeof *plan, bm_run_bands);
    if (!plan) return BM_NO_MEMORY;
    const bm_matrix *matrix = &layout->matrix;
    const int64_t points = bm_winograd_points(&layout->options);
    plan->input = &step->input, plan->outputs = bm_outputs_of(layout, &step->epilogue), plan->points = points;
    plan->product = bm_kernel_of(matrix), plan->transforms = BM_PICK_KERNELS(bm_float_winograd, matrix->isa);

    // A window of one column takes the image as if it were transposed.
    const bool runs_down = layout->options.shape.window.kernel[1] > layout->options.shape.window.kernel[2];
    bm_winograd_band *band = &plan->band;
    band->layout = layout, band->form = bm_winograd_form_of(&layout->options);
    band->down = axis_of(extents, runs_down ? 2 : 1, band->form.axes == 2 ? band->form.patch : 1);
    band->across = axis_of(extents, runs_down ? 1 : 2, band->form.patch);
    plan->patches = extents->batch * band->down.patches * band->across.patches;
    plan->cut.base.cost.work = (double)plan->patches * points * matrix->depth * matrix->columns;
    plan->cut.threads = bm_threads_for(plan->cut.base.cost.work / 16);

    plan->channel_pitch = bm_round_up(matrix->depth, LINE_FLOATS);
    // An odd number of cache lines keeps the points of a patch, and the rows of a tile, in different sets of the cache.
    const int64_t row_bytes = plan->product->convert ? matrix->row_bytes : 4 * plan->channel_pitch;
    plan->point_bytes = row_bytes % (4 * BM_CACHE_LINE) ? row_bytes : row_bytes + BM_CACHE_LINE;
    plan->patch_bytes = bm_round_up(points * plan->point_bytes, BM_CACHE_LINE) | BM_CACHE_LINE;
    if (plan->patches) cut_into_tasks(plan);

    const int64_t most_patches = plan->cut.units;
    plan->products_at = most_patches * plan->patch_bytes;
    plan->zeros_at =
        plan->products_at + 4 * points * bm_max(most_patches * plan->product->width, plan->channel_pitch | LINE_FLOATS);
    plan->cut.worker_bytes = bm_round_up(plan->zeros_at + 4 * plan->channel_pitch, BM_CACHE_LINE);
    plan->cut.base.cost.scratch_bytes = plan->cut.threads * plan->cut.worker_bytes;
    *created = &plan->cut.base;
    return BM_OK;
}
