// The numbers 0, 1, 2 and so on, from which ranges, masks and coordinates of any size are computed.
#include "base/plan.h"

typedef struct {
    bm_plan base;
    int64_t count;
} iota_plan;

static bm_status run(const bm_plan *base, const void *const *inputs, void *output, void *scratch) {
    (void)inputs, (void)scratch;
    const int64_t count = ((const iota_plan *)base)->count;
    for (int64_t i = 0; i < count; i++) ((int64_t *)output)[i] = i;
    return BM_OK;
}

bm_status bm_iota_plan(int64_t count, bm_plan **result) {
    iota_plan *plan = bm_plan_create(sizeof *plan, run);
    if (!plan) return BM_NO_MEMORY;
    plan->count = count, plan->base.cost.work = 8.0 * count;
    *result = &plan->base;
    return BM_OK;
}
