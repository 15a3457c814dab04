// The numbers 0, 1, 2 and so on, from which coordinates are computed for an image of any size.
#include "base/plan.h"

typedef struct {
    bm_plan base;
    int64_t count;
} ramp_plan;

static bm_status run(const bm_plan *base, const void *const *inputs, void *output, void *scratch) {
    (void)inputs, (void)scratch;
    for (int64_t i = 0; i < ((const ramp_plan *)base)->count; i++) ((float *)output)[i] = i;
    return BM_OK;
}

bm_status bm_ramp_plan(int64_t count, bm_plan **created) {
    ramp_plan *plan = bm_plan_create(sizeof *plan, run);
    if (!plan) return BM_NO_MEMORY;
    plan->count = count, plan->base.cost.work = 8.0 * count;
    *created = &plan->base;
    return BM_OK;
}
