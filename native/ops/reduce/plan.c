// Softmax, and the extent of a tensor.
#include "ops/reduce/reduce.h"

#include "base/compiler.h"
#include "base/plan.h"
#include "runtime/threads/thread_pool.h"

typedef struct {
    bm_plan base;
    const bm_reduction_kernels *kernels;
    bm_softmax_kernel *softmax;
    bm_task run_task;
    int64_t tasks, rows, columns;
    int threads;
} reduction_plan;

typedef struct {
    const reduction_plan *plan;
    const void *const *inputs;
    float *y;
} reduction_call;

static bm_status run(const bm_plan *base, const void *const *inputs, void *output, void *scratch) {
    (void)scratch;
    const reduction_plan *plan = (const reduction_plan *)base;
    if (plan->tasks)
        bm_parallel_for(plan->tasks, plan->threads, plan->run_task, &(reduction_call){plan, inputs, output});
    return BM_OK;
}

static bm_status create(bm_isa isa, reduction_plan fields, double work, double cycles, bm_plan **result) {
    reduction_plan *plan = bm_plan_create(sizeof *plan, run);
    if (!plan) return BM_NO_MEMORY;
    fields.base = plan->base;
    fields.base.cost.work = work;
    fields.kernels = BM_PICK_KERNELS(bm_reduction_kernels, isa);
    fields.threads = bm_threads_for(cycles);
    *plan = fields;
    *result = &plan->base;
    return BM_OK;
}

static void softmax_rows(const void *context, int64_t task, int worker) {
    (void)worker;
    const reduction_call *call = context;
    const reduction_plan *plan = call->plan;
    const int64_t first = bm_part_start(plan->rows, plan->tasks, task), width = plan->columns;
    const int64_t rows = bm_part_start(plan->rows, plan->tasks, task + 1) - first;
    plan->softmax((const float *)call->inputs[0] + first * width, call->y + first * width, rows, width);
}

bm_status bm_softmax_plan(bm_isa isa, int64_t rows, int64_t width, bool logarithm, bm_plan **result) {
    double elements = (double)rows * width;
    int64_t tasks = bm_min(rows, bm_divide_up(rows * width, 4096));
    reduction_plan fields = {.run_task = softmax_rows, .tasks = tasks, .rows = rows, .columns = width};
    fields.softmax = logarithm ? BM_PICK_KERNELS(bm_softmax, isa)->logarithm : BM_PICK_KERNELS(bm_softmax, isa)->plain;
    return create(isa, fields, 16 * elements, 2 * elements, result);
}

static void find_extent(const void *context, int64_t task, int worker) {
    (void)task, (void)worker;
    const reduction_call *call = context;
    call->plan->kernels->extent(call->inputs[0], call->plan->columns, call->y);
}

bm_status bm_extent_plan(bm_isa isa, int64_t count, bm_plan **result) {
    return create(isa, (reduction_plan){.run_task = find_extent, .tasks = 1, .columns = count}, count, 0, result);
}
