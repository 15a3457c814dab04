// Softmax, and the extent of a tensor.
#include "ops/reduce/reduce.h"

#include "ops/operator.h"

typedef struct {
    bm_softmax_kernel *kernel;
    int64_t width;
} softmax_plan;

static void softmax_rows(const void *fields, const bm_op_task *task) {
    const softmax_plan *plan = fields;
    const int64_t at = task->first * plan->width;
    plan->kernel((const float *)task->inputs[0] + at, (float *)task->output + at, task->end - task->first, plan->width);
}

bm_status bm_softmax_plan(bm_isa isa, int64_t rows, int64_t width, bool logarithm, bm_plan **created) {
    const bm_softmax_kernels *kernels = BM_PICK_KERNELS(bm_softmax, isa);
    const softmax_plan plan = {logarithm ? kernels->logarithm : kernels->plain, width};
    const double elements = (double)rows * width;
    const bm_operator op = {
        .task = softmax_rows, .units = width ? rows : 0, .cycles = 2 * elements, .work = 16 * elements};
    return bm_plan_operator(&op, &plan, sizeof plan, created);
}

typedef struct {
    const bm_reduction_kernels *kernels;
    int64_t count;
} extent_plan;

static bm_status find_extent(const void *fields, const bm_op_task *call) {
    const extent_plan *plan = fields;
    plan->kernels->extent(call->inputs[0], plan->count, call->output);
    return BM_OK;
}

bm_status bm_extent_plan(bm_isa isa, int64_t count, bm_plan **created) {
    const extent_plan plan = {BM_PICK_KERNELS(bm_reduction_kernels, isa), count};
    return bm_plan_operator(&(bm_operator){.start = find_extent, .work = count}, &plan, sizeof plan, created);
}
