#include "base/plan.h"

#include "base/memory.h"
#include "base/status.h"
#include "runtime/threads/thread_pool.h"

#include <stdlib.h>

void *bm_plan_create(size_t bytes, bm_run_function run) {
    bm_plan *plan = calloc(1, bytes);
    if (!plan) {
        bm_fail(BM_NO_MEMORY, "no memory for a plan of %zu bytes", bytes);
        return NULL;
    }
    plan->run = run;
    plan->cost.plan_bytes = bytes;
    return plan;
}

void bm_plan_destroy(bm_plan *plan) { free(plan); }

bm_plan_cost bm_plan_get_cost(const bm_plan *plan) { return plan->cost; }

bm_status bm_plan_run(const bm_plan *plan, const void *const *inputs, void *output, void *scratch) {
    uint64_t former = bm_enter_standard_floats();
    bm_status status = plan->run(plan, inputs, output, scratch);
    bm_release_threads();
    bm_leave_standard_floats(former);
    return status;
}

bm_status bm_plan_call(const bm_plan *plan, const void *first, const void *second, void *output) {
    void *scratch = bm_thread_scratch(plan->cost.scratch_bytes);
    if (!scratch) return bm_fail(BM_NO_MEMORY, "no memory for %zu bytes of scratch", plan->cost.scratch_bytes);
    return bm_plan_run(plan, (const void *[]){first, second}, output, scratch);
}
