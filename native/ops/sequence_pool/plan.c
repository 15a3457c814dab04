// Sequence pooling: checks the offsets, and shares out the sequences.
#include "ops/sequence_pool/sequence_pool.h"

#include "base/compiler.h"
#include "base/plan.h"
#include "base/status.h"
#include "runtime/threads/thread_pool.h"

#include <inttypes.h>

typedef struct {
    bm_plan base;
    bm_sequence_pool_options options;
    bm_isa isa;
    int64_t tasks;
    int threads;
} sequence_plan;

typedef struct {
    const sequence_plan *plan;
    const float *x;
    const int64_t *offsets;
    float *output;
} sequence_run;

static void run_task(const void *context, int64_t task, int worker) {
    (void)worker;
    const sequence_run *run = context;
    const bm_sequence_pool_options *options = &run->plan->options;
    const int64_t first = bm_part_start(options->sequences, run->plan->tasks, task);
    const int64_t end = bm_part_start(options->sequences, run->plan->tasks, task + 1);
    BM_PICK_KERNELS(bm_sequence_pool, run->plan->isa)
        ->reduce(options, run->x, run->offsets + first, end - first, run->output + first * options->width);
}

bm_status bm_check_offsets(const int64_t *offsets, int64_t sequences, int64_t rows, bm_isa isa) {
    if (offsets[0] != 0 || offsets[sequences] != rows)
        return bm_fail(BM_INVALID,
                       "offsets run from %" PRId64 " to %" PRId64 "; they must run from 0 to the %" PRId64 " rows of x",
                       offsets[0], offsets[sequences], rows);
    if (BM_PICK_KERNELS(bm_sequence_pool, isa)->in_order(offsets, sequences)) return BM_OK;
    int64_t index = 1;
    while (index < sequences && offsets[index] >= offsets[index - 1]) index++;
    return bm_fail(BM_INVALID, "offsets[%" PRId64 "] is %" PRId64 ", after %" PRId64 "; offsets must never decrease",
                   index, offsets[index], offsets[index - 1]);
}

static bm_status run(const bm_plan *base, const void *const *inputs, void *output, void *scratch) {
    const sequence_plan *plan = (const sequence_plan *)base;
    const int64_t *offsets = inputs[1];
    (void)scratch;
    bm_status status = bm_check_offsets(offsets, plan->options.sequences, plan->options.rows, plan->isa);
    if (!status)
        bm_parallel_for(plan->tasks, plan->threads, run_task, &(sequence_run){plan, inputs[0], offsets, output});
    return status;
}

bm_status bm_sequence_pool_plan(const bm_sequence_pool_options *options, bm_isa isa, bm_plan **created) {
    if ((unsigned)options->mode > BM_LAST) return bm_fail(BM_INVALID, "sequence pooling has no mode %d", options->mode);
    sequence_plan *plan = bm_plan_create(sizeof *plan, run);
    if (!plan) return BM_NO_MEMORY;
    plan->options = *options;
    plan->isa = isa;
    plan->base.cost.work = (double)(options->rows + options->sequences) * options->width;
    plan->threads = bm_threads_for(plan->base.cost.work / 6);
    plan->tasks = options->width ? bm_min(options->sequences, bm_tasks_for(plan->threads)) : 0;
    *created = &plan->base;
    return BM_OK;
}
