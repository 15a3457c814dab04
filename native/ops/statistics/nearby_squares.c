// For each channel of each pixel, the sum of the squares of the channels around it: what LRN divides by.
#include "ops/statistics/statistics.h"

#include "ops/operator.h"

#include <string.h>

typedef struct {
    const bm_statistics_kernels *kernels;
    int64_t channels, before, after;
} squares_plan;

static size_t padded_bytes(const squares_plan *plan) {
    return (plan->before + plan->channels + plan->after + BM_STATISTICS_SLACK) * sizeof(float);
}

static void sum_pixels(const void *fields, const bm_op_task *task) {
    const squares_plan *plan = fields;
    float *padded = memset(task->thread_scratch, 0, padded_bytes(plan));
    for (int64_t at = task->first * plan->channels; at < task->end * plan->channels; at += plan->channels)
        plan->kernels->nearby_squares((const float *)task->inputs[0] + at, plan->channels, plan->before, plan->after,
                                      padded, (float *)task->output + at);
}

bm_status bm_nearby_squares_plan(bm_isa isa, int64_t pixels, int64_t channels, int64_t before, int64_t after,
                                 bm_plan **created) {
    const squares_plan plan = {BM_PICK_KERNELS(bm_statistics, isa), channels, bm_min(before, channels),
                               bm_min(after, channels)};
    bm_operator op = {.task = sum_pixels, .units = channels ? pixels : 0, .thread_scratch_bytes = padded_bytes(&plan)};
    op.work = (double)op.units * bm_round_up(channels, 8) * (plan.before + plan.after + 2);
    op.cycles = op.work / 8;
    return bm_plan_operator(&op, &plan, sizeof plan, created);
}
