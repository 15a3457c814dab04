// A plan is an operator fixed to its input shapes: made once for each shape, and then run for each request. This is
// what every plan starts with. An operator puts its own fields and tables after it, in one allocation.
#pragma once

#include "bytemill.h"

typedef bm_status (*bm_run_function)(const bm_plan *plan, const void *const *inputs, void *output, void *scratch);

struct bm_plan {
    bm_run_function run; // called in the standard float mode
    bm_plan_cost cost;
};

// A zeroed plan of `bytes` in all, or NULL after recording BM_NO_MEMORY.
void *bm_plan_create(size_t bytes, bm_run_function run);
