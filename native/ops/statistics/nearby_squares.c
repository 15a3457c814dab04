// For each channel of each pixel, the sum of the squares of the channels around it: what LRN divides by.
#include "ops/statistics/statistics.h"

#include "base/compiler.h"
#include "base/plan.h"
#include "runtime/threads/thread_pool.h"

#include <string.h>

typedef struct {
    bm_plan base;
    const bm_statistics_kernels *kernels;
    int64_t pixels, channels, before, after, worker_floats, tasks;
    int threads;
} squares_plan;

typedef struct {
    const squares_plan *plan;
    const float *x;
    float *y, *scratch;
} squares_run;

static void run_task(const void *context, int64_t task, int worker) {
    const squares_run *run = context;
    const squares_plan *plan = run->plan;
    float *padded = memset(run->scratch + worker * plan->worker_floats, 0, plan->worker_floats * sizeof(float));
    const int64_t end = bm_part_start(plan->pixels, plan->tasks, task + 1);
    for (int64_t pixel = bm_part_start(plan->pixels, plan->tasks, task); pixel < end; pixel++)
        plan->kernels->nearby_squares(run->x + pixel * plan->channels, plan->channels, plan->before, plan->after,
                                      padded, run->y + pixel * plan->channels);
}

static bm_status run(const bm_plan *base, const void *const *inputs, void *output, void *scratch) {
    const squares_plan *plan = (const squares_plan *)base;
    bm_parallel_for(plan->tasks, plan->threads, run_task, &(squares_run){plan, inputs[0], output, scratch});
    return BM_OK;
}

bm_status bm_nearby_squares_plan(bm_isa isa, int64_t pixels, int64_t channels, int64_t before, int64_t after,
                                 bm_plan **created) {
    squares_plan *plan = bm_plan_create(sizeof *plan, run);
    if (!plan) return BM_NO_MEMORY;
    plan->kernels = BM_PICK_KERNELS(bm_statistics, isa);
    plan->pixels = channels ? pixels : 0, plan->channels = channels;
    plan->before = bm_min(before, channels), plan->after = bm_min(after, channels);
    plan->worker_floats = bm_round_up(plan->before + channels + plan->after + BM_STATISTICS_SLACK, BM_STATISTICS_SLACK);
    plan->base.cost.work = (double)plan->pixels * bm_round_up(channels, 8) * (plan->before + plan->after + 2);
    plan->threads = bm_threads_for(plan->base.cost.work / 8);
    plan->tasks = bm_min(plan->pixels, bm_tasks_for(plan->threads));
    plan->base.cost.scratch_bytes = plan->threads * plan->worker_floats * sizeof(float);
    *created = &plan->base;
    return BM_OK;
}
