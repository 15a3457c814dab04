#include "ops/norm/norm.h"
#include "ops/operator.h"

typedef struct {
    bm_norm_options options;
    const bm_norm_kernels *kernels;
} norm_plan;

static void normalize_rows(const void *fields, const bm_op_task *task) {
    const norm_plan *plan = fields;
    const bm_norm_options *options = &plan->options;
    const float *gain = options->has_gain ? task->inputs[1] : NULL;
    const float *bias = options->has_bias ? task->inputs[1 + options->has_gain] : NULL;
    const int64_t at = task->first * options->width;
    plan->kernels->normalize(options, (const float *)task->inputs[0] + at, gain, bias, (float *)task->output + at,
                             task->end - task->first);
}

bm_status bm_norm_plan(const bm_norm_options *options, bm_isa isa, bm_plan **created) {
    const norm_plan plan = {*options, BM_PICK_KERNELS(bm_norm, isa)};
    const double elements = (double)options->rows * options->width;
    const bm_operator op = {
        .task = normalize_rows, .units = elements ? options->rows : 0, .cycles = elements / 2, .work = 4 * elements};
    return bm_plan_operator(&op, &plan, sizeof plan, created);
}
