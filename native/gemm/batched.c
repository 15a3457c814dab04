// Products of matrices that are both data, read and written where they lie. A unit of work is a band of one product's
// rows by a strip of its columns.
#include "base/operator.h"
#include "gemm/gemm.h"
#include "gemm/matrices.h"
#include "runtime/threads/thread_pool.h"

enum {
    // The rows of the right operand that are packed at a time. So many products of 9-bit integers still add up exactly
    // in float32: 256 * 255^2 < 2^24.
    SLAB_DEPTH = 256,
    BAND_ROWS = 384, // so many rows of the left operand, as deep as a slab, stay in L2
};

typedef struct {
    bm_matmul_options options;
    bm_matrix slab;
    const bm_gemm_kernel *kernel;
    int32_t steps[SLAB_DEPTH]; // from the start of a row of the left operand to each element
    int64_t bands, strips;
} matmul_plan;

static int64_t strip_start(const matmul_plan *plan, int64_t strip) {
    const int64_t columns = plan->options.columns;
    return bm_min(columns, bm_part_start(bm_divide_up(columns, BM_WIDEST_TILE), plan->strips, strip) * BM_WIDEST_TILE);
}

static void add_as_integers(const bm_gemm_job *job, int32_t *y, int64_t pitch, bool is_first) {
    const int64_t columns = job->columns.count;
    const float *sums = job->outputs.first;
    for (int64_t row = 0; row < job->rows.count; row++, y += pitch, sums += job->outputs.pitch)
        for (int64_t i = 0; i < columns; i++) y[i] = (uint32_t)(int32_t)sums[i] + (is_first ? 0 : y[i]);
}

// A sum that is deeper than a slab waits in the output for the next one. Only the parts of the job that change are set,
// since making a new one takes as long as a tiny product.
static void multiply(const matmul_plan *plan, bm_gemm_job *job, bm_matrix *slab, const float *a, const float *b,
                     float *y, int64_t columns, float *scratch) {
    const bm_matmul_options *options = &plan->options;
    const bm_gemm_kernel *kernel = plan->kernel;
    const int64_t across = options->b.column_stride, down = options->b.row_stride;
    // Few tiles would not repay a copy of rows that they can read as they lie.
    const bool reads_in_place = across == 1 && down && job->rows.count <= 2 * kernel->rows;
    for (int64_t k = 0; k < bm_max(options->depth, 1); k += plan->slab.depth) {
        slab->depth = bm_min(plan->slab.depth, options->depth - k);
        job->rows.first = (const uint8_t *)(a + k * options->a.column_stride);
        const bool is_strided = options->a.column_stride != 1 && slab->depth;
        job->rows.segments = is_strided ? slab->depth : 1, job->rows.length = is_strided ? 1 : slab->depth;
        for (int64_t column = 0; column < columns; column += kernel->width) {
            const int64_t count = job->columns.count = bm_min(kernel->width, columns - column);
            const float *from = b + k * down + column * across;
            const bool packs = !reads_in_place || count & (slab->column_unit - 1);
            if (packs) kernel->pack(slab, &(bm_weights){.values = (void *)from, across, down}, count, scratch);
            job->columns.weights = (const uint8_t *)(packs ? scratch : from), job->columns.pitch = packs ? 0 : 4 * down;
            if (!options->as_integers) job->outputs.first = y + column, job->start = k ? y + column : NULL;
            kernel->multiply(job);
            if (options->as_integers) add_as_integers(job, (int32_t *)y + column, options->y.row_stride, k == 0);
        }
    }
}

static void run_task(const void *fields, const bm_op_task *task) {
    const matmul_plan *plan = fields;
    const bm_matmul_options *options = &plan->options;
    const float *a = task->inputs[0], *b = task->inputs[1];
    float *scratch = task->thread_scratch;
    bm_matrix slab = plan->slab;
    bm_gemm_job job = {&slab,
                       {.pitch = 4 * options->a.row_stride, .segment_offsets = plan->steps},
                       bm_unpacked_columns(scratch, 0, 0),
                       {.first = scratch + SLAB_DEPTH * plan->kernel->width,
                        .pitch = options->as_integers ? plan->kernel->width : options->y.row_stride},
                       .start_pitch = options->y.row_stride,
                       .is_cached = true};
    for (int64_t unit = task->first; unit < task->end; unit++) {
        const int64_t strip = unit % plan->strips, band = unit / plan->strips % plan->bands,
                      matrix = unit / plan->strips / plan->bands;
        const int64_t row = bm_part_start(options->rows, plan->bands, band), column = strip_start(plan, strip);
        job.rows.count = bm_part_start(options->rows, plan->bands, band + 1) - row;
        multiply(plan, &job, &slab, a + bm_matrix_start(&options->a, matrix) + row * options->a.row_stride,
                 b + bm_matrix_start(&options->b, matrix) + column * options->b.column_stride,
                 (float *)task->output + bm_matrix_start(&options->y, matrix) + row * options->y.row_stride + column,
                 strip_start(plan, strip + 1) - column, scratch);
    }
}

BM_PLANNER(bm_matmul_plan, bm_matmul_options) {
    matmul_plan *plan = &(matmul_plan){.options = *options};
    const double depths = (double)options->count * options->depth;
    bm_operator op = {.task = run_task, .work = depths * options->rows * options->columns};
    const int64_t step = options->a.column_stride, slab_depth = bm_min(SLAB_DEPTH, 1 + INT32_MAX / 4 / bm_max(step, 1));
    for (int k = 0; k < slab_depth; k++) plan->steps[k] = 4 * k * step;
    plan->slab = (bm_matrix){.groups = 1, .depth = slab_depth, .columns = BM_WIDEST_TILE};
    plan->kernel = bm_choose_kernel(&plan->slab, isa);
    op.thread_scratch_bytes = 4 * (SLAB_DEPTH + options->as_integers * BAND_ROWS) * plan->kernel->width;
    op.cycles = depths * (options->rows + 4) * bm_round_up(options->columns, 16) / 24;
    const int64_t wanted = bm_divide_up(bm_tasks_for(bm_threads_for(op.cycles)), bm_max(options->count, 1));
    plan->strips = bm_min(wanted, bm_divide_up(options->columns, BM_WIDEST_TILE));
    // Each band copies the right operand again, so threads share the columns first.
    const int64_t shared = bm_min(wanted / bm_max(plan->strips, 1), options->rows / 24);
    plan->bands = bm_max(bm_divide_up(options->rows, BAND_ROWS), shared);
    op.units = options->count * plan->bands * plan->strips;
    return bm_plan_operator(&op, plan, sizeof *plan, created);
}
