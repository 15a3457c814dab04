// The numbers 0, 1, 2 and so on, from which ranges, masks and coordinates of any size are computed.
#include "base/operator.h"

static bm_status run(const void *fields, const bm_op_task *call) {
    const int64_t count = *(const int64_t *)fields;
    for (int64_t i = 0, *y = call->output; i < count; i++) y[i] = i;
    return BM_OK;
}

BM_PLANNER(bm_iota_plan, int64_t) {
    return bm_plan_operator(&(bm_operator){.start = run, .work = 8.0 * *options}, options, sizeof *options, created);
}
