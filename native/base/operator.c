#include "base/operator.h"

#include "base/plan.h"
#include "runtime/threads/thread_pool.h"

#include <string.h>

typedef struct {
    bm_plan base;
    bm_operator op;
    int64_t tasks;
    int threads;
    max_align_t fields[];
} operator_plan;

typedef struct {
    const operator_plan *plan;
    bm_op_task whole;
} operator_call;

static void run_units(const operator_plan *plan, const bm_op_task *task) {
    if (plan->op.task) plan->op.task(plan->fields, task);
    for (int64_t unit = task->first; plan->op.unit && unit < task->end; unit++) plan->op.unit(plan->fields, task, unit);
}

static void run_task(const void *context, int64_t number, int worker) {
    const operator_call *call = context;
    const operator_plan *plan = call->plan;
    bm_op_task task = call->whole;
    task.number = number;
    task.first = bm_part_start(plan->op.units, plan->tasks, number);
    task.end = bm_part_start(plan->op.units, plan->tasks, number + 1);
    task.thread_scratch = (uint8_t *)task.thread_scratch + worker * plan->op.thread_scratch_bytes;
    run_units(plan, &task);
}

static bm_status run(const bm_plan *base, const void *const *inputs, void *output, void *scratch) {
    const operator_plan *plan = (const operator_plan *)base;
    const bm_operator *op = &plan->op;
    atomic_bool refused = false;
    const operator_call call = {
        plan,
        {inputs, output, scratch, (uint8_t *)scratch + op->scratch_bytes, 0, op->units, 0, plan->tasks, &refused}};
    if (op->start && op->start(plan->fields, &call.whole)) return BM_INVALID;
    if (plan->tasks == 1)
        run_units(plan, &call.whole);
    else if (plan->tasks)
        bm_parallel_for(plan->tasks, plan->threads, run_task, &call);
    if (op->check && (refused || !plan->tasks) && op->check(plan->fields, &call.whole)) return BM_INVALID;
    if (refused) return bm_fail(BM_INVALID, "an input changed while the model was running");
    if (op->finish) op->finish(plan->fields, &call.whole);
    return BM_OK;
}

bm_status bm_plan_operator(const bm_operator *op, const void *fields, size_t bytes, bm_plan **created) {
    operator_plan *plan = bm_plan_create(sizeof *plan + bytes, run);
    if (!plan) return BM_NO_MEMORY;
    memcpy(plan->fields, fields, bytes);
    plan->threads = bm_min(op->units, bm_threads_for(op->cycles));
    plan->tasks = op->one_task_per_thread ? plan->threads : bm_min(op->units, bm_tasks_for(plan->threads));
    plan->op = *op;
    plan->op.scratch_bytes = bm_round_up(op->scratch_bytes, BM_CACHE_LINE);
    plan->op.thread_scratch_bytes = bm_round_up(op->thread_scratch_bytes, BM_CACHE_LINE);
    plan->base.cost.scratch_bytes = plan->op.scratch_bytes + plan->threads * plan->op.thread_scratch_bytes;
    plan->base.cost.work = op->work;
    *created = &plan->base;
    return BM_OK;
}
