// Plans and runs the dynamic int8 product. A task is some panels of one band of rows. Each thread quantizes a band when
// it first gets a task in it, so no thread ever waits for another.
#include "matmul/dynamic_dense.h"

#include "base/compiler.h"
#include "base/plan.h"
#include "ops/reduce/reduce.h"
#include "runtime/threads/thread_pool.h"

enum {
    BAND_BYTES = 160 << 10, // of quantized rows: they are read again for each panel, so they should stay in L2
    FEWEST_BAND_ROWS = 48,  // with fewer, the weights are read too often
    MOST_BAND_ROWS = 132,
};

typedef struct {
    bm_plan base;
    const bm_dense_layout *layout;
    int64_t rows, bands, parts, worker_bytes;
    int threads;
} dense_plan;

typedef struct {
    const dense_plan *plan;
    const float *x, *residual;
    float *y;
    uint8_t *scratch;
    float range[2]; // of all of x, for `as_one_tensor`
} dense_call;

// A thread's scratch. The kernels' own scratch follows the tiles.
typedef struct {
    int64_t band;   // whose rows the tiles hold
    float range[2]; // of this thread's share of x
    _Alignas(BM_CACHE_LINE) uint8_t tiles[];
} worker_scratch;

// Bands are whole tiles, but for the last.
static int64_t band_start(const dense_plan *plan, int64_t band) {
    const int64_t tiles = bm_divide_up(plan->rows, BM_DENSE_TILE_ROWS);
    return bm_min(plan->rows, bm_part_start(tiles, plan->bands, band) * BM_DENSE_TILE_ROWS);
}

static worker_scratch *scratch_of(const dense_call *call, int64_t worker) {
    return (worker_scratch *)(call->scratch + worker * call->plan->worker_bytes);
}

static void measure_share(const void *context, int64_t share, int worker) {
    (void)worker;
    const dense_call *call = context;
    const dense_plan *plan = call->plan;
    const int64_t depth = plan->layout->options.depth, first = bm_part_start(plan->rows, plan->threads, share);
    const int64_t rows = bm_part_start(plan->rows, plan->threads, share + 1) - first;
    BM_PICK_KERNELS(bm_reduction_kernels, plan->layout->header.isa)
        ->extent(call->x + first * depth, rows * depth, scratch_of(call, share)->range);
}

static void measure_range(dense_call *call) {
    bm_parallel_for(call->plan->threads, call->plan->threads, measure_share, call);
    for (int share = 0; share < call->plan->threads; share++) {
        const float *range = scratch_of(call, share)->range;
        if (range[0] < call->range[0]) call->range[0] = range[0];
        if (range[1] > call->range[1]) call->range[1] = range[1];
    }
}

static void run_task(const void *context, int64_t task, int worker) {
    const dense_call *call = context;
    const dense_plan *plan = call->plan;
    const bm_dense_layout *layout = plan->layout;
    const int64_t band = task / plan->parts, part = task % plan->parts, first_row = band_start(plan, band);
    const int64_t rows = band_start(plan, band + 1) - first_row, tiles = bm_divide_up(rows, BM_DENSE_TILE_ROWS);
    const int64_t tile_bytes = bm_quantized_tile_bytes(layout);
    worker_scratch *scratch = scratch_of(call, worker);
    void *kernel_scratch = scratch->tiles + tiles * tile_bytes;
    for (int64_t index = 0; scratch->band != band && index < tiles; index++) {
        bm_quantized_tile *tile = (bm_quantized_tile *)(scratch->tiles + index * tile_bytes);
        tile->first_row = bm_part_start(rows, tiles, index);
        tile->rows = bm_part_start(rows, tiles, index + 1) - tile->first_row;
        const bm_quantize_rows_kernels *kernels = BM_PICK_KERNELS(bm_quantize_rows, layout->header.isa);
        const float *x = call->x + first_row * layout->options.depth;
        if (layout->options.as_one_tensor)
            kernels->quantize_within(layout, x, call->range, tile);
        else
            kernels->quantize(layout, x, tile, kernel_scratch);
    }
    scratch->band = band;
    const bm_dense_job job = {
        .layout = layout,
        .tiles = scratch->tiles,
        .tile_count = tiles,
        .first_panel = bm_part_start(layout->panels, plan->parts, part),
        .end_panel = bm_part_start(layout->panels, plan->parts, part + 1),
        .residual = call->residual ? call->residual + first_row * layout->options.outputs : NULL,
        .output = call->y + first_row * layout->options.outputs,
        .scratch = kernel_scratch,
    };
    BM_PICK_KERNELS(bm_dynamic_dense, layout->header.isa)->multiply(&job);
}

static bm_status run(const bm_plan *base, const void *const *inputs, void *output, void *scratch) {
    const dense_plan *plan = (const dense_plan *)base;
    if (!plan->rows) return BM_OK;
    dense_call call = {plan, inputs[0], plan->layout->options.has_residual ? inputs[1] : NULL, output, scratch, {0}};
    if (plan->layout->options.as_one_tensor) measure_range(&call);
    for (int worker = 0; worker < plan->threads; worker++) scratch_of(&call, worker)->band = -1;
    bm_parallel_for(plan->bands * plan->parts, plan->threads, run_task, &call);
    return BM_OK;
}

bm_status bm_dynamic_dense_plan(const void *packed, int64_t rows, bm_plan **created) {
    const bm_dense_layout *layout = packed;
    dense_plan *plan = bm_plan_create(sizeof *plan, run);
    if (!plan) return BM_NO_MEMORY;
    const double weights = (double)layout->options.depth * layout->options.outputs;
    plan->layout = layout;
    plan->rows = rows;
    plan->threads = bm_threads_for((rows + 4.0) * weights / 64); // reading the weights takes as long as a few rows
    plan->bands =
        bm_max(1, bm_divide_up(rows, bm_clamp(BAND_BYTES / layout->options.depth, FEWEST_BAND_ROWS, MOST_BAND_ROWS)));
    // With rows enough for all, each thread gets bands of its own, and quantizes no row that another has.
    if (rows >= plan->threads * FEWEST_BAND_ROWS / 2) plan->bands = bm_round_up(plan->bands, plan->threads);
    plan->parts = bm_min(layout->panels, bm_divide_up(bm_tasks_for(plan->threads), plan->bands));
    const int64_t most_tiles = bm_divide_up(band_start(plan, 1), BM_DENSE_TILE_ROWS);
    plan->worker_bytes =
        sizeof(worker_scratch) + most_tiles * bm_quantized_tile_bytes(layout) + bm_dense_scratch_bytes(layout);
    plan->base.cost.scratch_bytes = plan->threads * plan->worker_bytes;
    plan->base.cost.work = rows * weights;
    *created = &plan->base;
    return BM_OK;
}
