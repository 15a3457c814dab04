#include "matmul/narrow_product.h"

#include "base/compiler.h"
#include "base/plan.h"
#include "runtime/threads/thread_pool.h"

typedef struct {
    bm_plan base;
    const bm_narrow_product_kernels *kernels;
    int64_t rows, depth, columns, tasks;
    int threads;
} narrow_plan;

typedef struct {
    const narrow_plan *plan;
    const float *x, *weights, *bias;
    float *y;
} narrow_call;

static void run_task(const void *context, int64_t task, int worker) {
    (void)worker;
    const narrow_call *call = context;
    const narrow_plan *plan = call->plan;
    const int64_t first = bm_part_start(plan->rows, plan->tasks, task),
                  end = bm_part_start(plan->rows, plan->tasks, task + 1);
    plan->kernels->multiply(call->x + first * plan->depth, call->weights, call->bias, call->y + first * plan->columns,
                            end - first, plan->depth, plan->columns);
}

static bm_status run(const bm_plan *base, const void *const *inputs, void *output, void *scratch) {
    (void)scratch;
    const narrow_plan *plan = (const narrow_plan *)base;
    bm_parallel_for(plan->tasks, plan->threads, run_task,
                    &(narrow_call){plan, inputs[0], inputs[1], inputs[2], output});
    return BM_OK;
}

bm_status bm_narrow_product_plan(bm_isa isa, int64_t rows, int64_t depth, int64_t columns, bm_plan **created) {
    narrow_plan *plan = bm_plan_create(sizeof *plan, run);
    if (!plan) return BM_NO_MEMORY;
    plan->kernels = BM_PICK_KERNELS(bm_narrow_product, isa);
    plan->rows = rows, plan->depth = depth, plan->columns = columns;
    plan->base.cost.work = (double)rows * depth * columns;
    plan->threads = bm_threads_for(plan->base.cost.work / 8);
    plan->tasks = bm_min(rows, bm_tasks_for(plan->threads));
    *created = &plan->base;
    return BM_OK;
}
