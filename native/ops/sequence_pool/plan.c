#include "base/offsets.h"
#include "ops/operator.h"
#include "ops/sequence_pool/sequence_pool.h"

typedef struct {
    bm_sequence_pool_options options;
    const bm_sequence_pool_kernels *kernels;
} sequence_plan;

static void pool_sequences(const void *fields, const bm_op_task *task) {
    const sequence_plan *plan = fields;
    const bm_sequence_pool_options *options = &plan->options;
    const int64_t *offsets = task->inputs[1];
    float *output = (float *)task->output + task->first * options->width;
    if (!bm_offsets_span(offsets, options->sequences, options->rows) ||
        !plan->kernels->reduce(options, task->inputs[0], offsets + task->first, task->end - task->first, output))
        *task->refused = true;
}

static bm_status check(const void *fields, const bm_op_task *call) {
    const sequence_plan *plan = fields;
    return bm_check_offsets(call->inputs[1], plan->options.sequences, plan->options.rows, "rows of x");
}

bm_status bm_sequence_pool_plan(const bm_sequence_pool_options *options, bm_isa isa, bm_plan **created) {
    if ((unsigned)options->mode > BM_LAST) return bm_fail(BM_INVALID, "sequence pooling has no mode %d", options->mode);
    const sequence_plan plan = {*options, BM_PICK_KERNELS(bm_sequence_pool, isa)};
    const double work = (double)(options->rows + options->sequences) * options->width;
    const int64_t units = options->width ? options->sequences : 0;
    const bm_operator op = {.task = pool_sequences, .check = check, .units = units, .cycles = work / 6, .work = work};
    return bm_plan_operator(&op, &plan, sizeof plan, created);
}
