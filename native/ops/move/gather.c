// Picks slices of one axis by index. The indices are data, so they are checked here.
#include "base/plan.h"
#include "base/status.h"

#include <inttypes.h>
#include <string.h>

typedef struct {
    bm_plan base;
    int64_t outer, choices, unit, count;
    bm_dtype index_dtype;
} gather_plan;

static bm_status run(const bm_plan *base, const void *const *inputs, void *output, void *scratch) {
    (void)scratch;
    const gather_plan *plan = (const gather_plan *)base;
    const uint8_t *from = inputs[0];
    uint8_t *to = output;
    for (int64_t outer = 0; outer < plan->outer; outer++, from += plan->choices * plan->unit) {
        for (int64_t i = 0; i < plan->count; i++, to += plan->unit) {
            int64_t index =
                plan->index_dtype == BM_I64 ? ((const int64_t *)inputs[1])[i] : ((const int32_t *)inputs[1])[i];
            if (index < -plan->choices || index >= plan->choices)
                return bm_fail(BM_INVALID, "index %" PRId64 " is outside an axis of %" PRId64, index, plan->choices);
            memcpy(to, from + (index < 0 ? index + plan->choices : index) * plan->unit, plan->unit);
        }
    }
    return BM_OK;
}

bm_status bm_gather_plan(int64_t outer, int64_t choices, int64_t unit, int64_t count, bm_dtype index_dtype,
                         bm_plan **result) {
    if (index_dtype != BM_I64 && index_dtype != BM_I32)
        return bm_fail(BM_INVALID, "indices must be int64 or int32, not type %d", index_dtype);
    gather_plan *plan = bm_plan_create(sizeof *plan, run);
    if (!plan) return BM_NO_MEMORY;
    *plan = (gather_plan){plan->base, count && unit ? outer : 0, choices, unit, count, index_dtype};
    plan->base.cost.work = (double)outer * count * unit;
    *result = &plan->base;
    return BM_OK;
}
