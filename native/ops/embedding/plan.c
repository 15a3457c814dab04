// Embedding bags: checks the offsets, shares out the bags, and names a bad index.
#include "ops/embedding/embedding.h"

#include "base/compiler.h"
#include "base/plan.h"
#include "base/status.h"
#include "ops/sequence_pool/sequence_pool.h"
#include "runtime/threads/thread_pool.h"

#include <inttypes.h>
#include <stdatomic.h>

typedef struct {
    bm_plan base;
    bm_bag_job job; // without its tensors
    bm_isa isa;
    int64_t tasks;
    int threads;
} bag_plan;

typedef struct {
    const bag_plan *plan;
    bm_bag_job job;
    atomic_bool *failed;
} bag_run;

static void run_task(const void *context, int64_t task, int worker) {
    (void)worker;
    const bag_run *run = context;
    const bm_bag_options *options = &run->job.options;
    const int64_t first = bm_part_start(options->bags, run->plan->tasks, task);
    const int64_t end = bm_part_start(options->bags, run->plan->tasks, task + 1);
    if (!BM_PICK_KERNELS(bm_bag, run->plan->isa)->reduce[options->format](&run->job, first, end)) *run->failed = true;
}

static bm_status refuse_first_bad_index(const bm_bag_options *options, const int64_t *indices) {
    const int64_t lowest = options->wraps ? -options->rows : 0;
    int64_t at = 0;
    while (at < options->indices - 1 && indices[at] >= lowest && indices[at] < options->rows) at++;
    return bm_fail(BM_INVALID, "indices[%" PRId64 "] is %" PRId64 "; it must be from %" PRId64 " to %" PRId64, at,
                   indices[at], lowest, options->rows - 1);
}

static bm_status check_offsets(const int64_t *offsets, const bm_bag_options *options, bm_isa isa) {
    if (offsets[0] != 0 || offsets[options->bags] != options->indices)
        return bm_fail(BM_INVALID,
                       "offsets run from %" PRId64 " to %" PRId64
                       "; they must run from 0 to the number of indices, %" PRId64,
                       offsets[0], offsets[options->bags], options->indices);
    return bm_check_offsets(offsets, options->bags, options->indices, isa);
}

static bm_status run(const bm_plan *base, const void *const *inputs, void *output, void *scratch) {
    (void)scratch;
    const bag_plan *plan = (const bag_plan *)base;
    const bm_bag_options *options = &plan->job.options;
    atomic_bool failed = false;
    bag_run run = {plan, plan->job, &failed};
    run.job.table = *inputs++, run.job.indices = *inputs++, run.job.output = output;
    if (options->has_offsets) {
        run.job.offsets = *inputs++;
        if (check_offsets(run.job.offsets, options, plan->isa)) return BM_INVALID;
    }
    if (options->has_weights) run.job.weights = *inputs;
    bm_parallel_for(plan->tasks, plan->threads, run_task, &run);
    return failed ? refuse_first_bad_index(options, run.job.indices) : BM_OK;
}

bm_status bm_bag_plan(const bm_bag_options *options, bm_isa isa, bm_plan **created) {
    if ((unsigned)options->format > BM_ROWS_4_BITS) return bm_fail(BM_INVALID, "no row format %d", options->format);
    if (options->mode != BM_SUM && options->mode != BM_AVERAGE && options->mode != BM_MAX)
        return bm_fail(BM_INVALID, "a bag has no mode %d", options->mode);
    bag_plan *plan = bm_plan_create(sizeof *plan, run);
    if (!plan) return BM_NO_MEMORY;
    const int64_t width = options->width, row_bytes[] = {4 * width, 2 * width, width + 8, (width + 1) / 2 + 4};
    plan->job.options = *options;
    plan->job.row_bytes = row_bytes[options->format];
    plan->job.bag_length = options->indices / bm_max(options->bags, 1);
    plan->isa = isa;
    // However narrow a row is, it takes a cache line to fetch.
    plan->base.cost.work = (double)(options->indices + options->bags) * (width + BM_CACHE_LINE);
    plan->threads = bm_threads_for(plan->base.cost.work / 10);
    plan->tasks = bm_min(options->bags, bm_tasks_for(plan->threads));
    *created = &plan->base;
    return BM_OK;
}
