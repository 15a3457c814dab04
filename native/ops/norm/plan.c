#include "base/plan.h"

#include "base/compiler.h"
#include "ops/norm/norm.h"
#include "runtime/threads/thread_pool.h"

typedef struct {
    bm_plan base;
    bm_norm_options options;
    const bm_norm_kernels *kernels;
    int64_t tasks;
    int threads;
} norm_plan;

typedef struct {
    const norm_plan *plan;
    const float *x, *gain, *bias;
    float *y;
} norm_call;

static void run_task(const void *context, int64_t task, int worker) {
    (void)worker;
    const norm_call *call = context;
    const norm_plan *plan = call->plan;
    const int64_t first = bm_part_start(plan->options.rows, plan->tasks, task), at = first * plan->options.width;
    const int64_t rows = bm_part_start(plan->options.rows, plan->tasks, task + 1) - first;
    plan->kernels->normalize(&plan->options, call->x + at, call->gain, call->bias, call->y + at, rows);
}

static bm_status run(const bm_plan *base, const void *const *inputs, void *output, void *scratch) {
    (void)scratch;
    const norm_plan *plan = (const norm_plan *)base;
    const bool has_gain = plan->options.has_gain, has_bias = plan->options.has_bias;
    const norm_call call = {plan, inputs[0], has_gain ? inputs[1] : NULL, has_bias ? inputs[1 + has_gain] : NULL,
                            output};
    if (plan->tasks) bm_parallel_for(plan->tasks, plan->threads, run_task, &call);
    return BM_OK;
}

bm_status bm_norm_plan(const bm_norm_options *options, bm_isa isa, bm_plan **created) {
    norm_plan *plan = bm_plan_create(sizeof *plan, run);
    if (!plan) return BM_NO_MEMORY;
    const double elements = (double)options->rows * options->width;
    plan->options = *options;
    plan->kernels = BM_PICK_KERNELS(bm_norm, isa);
    plan->threads = bm_threads_for(elements / 2);
    plan->tasks = elements ? bm_min(options->rows, bm_tasks_for(plan->threads)) : 0;
    plan->base.cost.work = 4 * elements;
    *created = &plan->base;
    return BM_OK;
}
