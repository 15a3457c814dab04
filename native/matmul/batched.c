// Plans and runs batched matrix products. A task is a band of one product's rows by a strip of its columns.
#include "matmul/batched.h"

#include "base/compiler.h"
#include "base/plan.h"
#include "runtime/threads/thread_pool.h"

enum {
    BAND_ROWS = 384, // so many rows of the left operand, as deep as a panel, stay in L2
    PANEL_FLOATS = BM_MATMUL_DEPTH * BM_MATMUL_WIDTH,
};

typedef struct {
    bm_plan base;
    bm_matmul_options options;
    const bm_matmul_kernels *kernels;
    int64_t bands, strips;
    int threads;
} matmul_plan;

typedef struct {
    const matmul_plan *plan;
    const void *const *inputs;
    float *y, *scratch;
} matmul_call;

static int64_t strip_start(const matmul_plan *plan, int64_t strip) {
    const int64_t columns = plan->options.columns;
    return bm_min(columns,
                  bm_part_start(bm_divide_up(columns, BM_MATMUL_WIDTH), plan->strips, strip) * BM_MATMUL_WIDTH);
}

static void run_task(const void *context, int64_t task, int worker) {
    const matmul_call *call = context;
    const matmul_plan *plan = call->plan;
    const bm_matmul_options *options = &plan->options;
    const int64_t strip = task % plan->strips, band = task / plan->strips % plan->bands;
    const int64_t matrix = task / plan->strips / plan->bands;
    const int64_t row = bm_part_start(options->rows, plan->bands, band), column = strip_start(plan, strip);
    bm_matmul_job job = {
        .options = options,
        .a = bm_matrix_rows(call->inputs[0], &options->a, matrix, row).first,
        .y = call->y + bm_matrix_start(&options->y, matrix) + row * options->y.row_stride + column,
        .rows = bm_part_start(options->rows, plan->bands, band + 1) - row,
        .columns = strip_start(plan, strip + 1) - column,
        .panel = call->scratch + worker * PANEL_FLOATS,
    };
    if (options->bits) {
        job.integers = (const uint8_t *)call->inputs[1] + column / BM_MATMUL_WIDTH * bm_panel_bytes(options);
        job.scales = (const float *)call->inputs[2] + column / BM_MATMUL_WIDTH * bm_panel_scales(options);
    } else {
        job.b =
            (const float *)call->inputs[1] + bm_matrix_start(&options->b, matrix) + column * options->b.column_stride;
    }
    plan->kernels->multiply(&job);
}

static bm_status run(const bm_plan *base, const void *const *inputs, void *output, void *scratch) {
    const matmul_plan *plan = (const matmul_plan *)base;
    const int64_t tasks = plan->options.count * plan->bands * plan->strips;
    if (tasks) bm_parallel_for(tasks, plan->threads, run_task, &(matmul_call){plan, inputs, output, scratch});
    return BM_OK;
}

bm_status bm_matmul_plan(const bm_matmul_options *options, bm_isa isa, bm_plan **created) {
    matmul_plan *plan = bm_plan_create(sizeof *plan, run);
    if (!plan) return BM_NO_MEMORY;
    const double depths = (double)options->count * options->depth;
    plan->options = *options;
    plan->kernels = BM_PICK_KERNELS(bm_matmul, isa);
    plan->threads = bm_threads_for(depths * (options->rows + 4) * bm_round_up(options->columns, 16) / 24);
    const int64_t wanted = bm_divide_up(bm_tasks_for(plan->threads), bm_max(options->count, 1));
    plan->strips = bm_min(wanted, bm_divide_up(options->columns, BM_MATMUL_WIDTH));
    // Each band copies the right operand again, so threads share the columns first.
    const int64_t shared = bm_min(wanted / bm_max(plan->strips, 1), options->rows / 24);
    plan->bands = bm_max(bm_divide_up(options->rows, BAND_ROWS), shared);
    plan->base.cost.work = depths * options->rows * options->columns;
    plan->base.cost.scratch_bytes = sizeof(float) * plan->threads * PANEL_FLOATS;
    *created = &plan->base;
    return BM_OK;
}
