// Embedding bags: shares out the bags, and names a bad offset or index.
#include "ops/embedding/embedding.h"

#include "base/offsets.h"
#include "ops/operator.h"

#include <inttypes.h>

typedef struct {
    bm_bag_job job; // without its tensors
    const bm_bag_kernels *kernels;
} bag_plan;

static void reduce_bags(const void *fields, const bm_op_task *task) {
    const bag_plan *plan = fields;
    const bm_bag_options *options = &plan->job.options;
    bm_bag_job job = plan->job;
    job.table = task->inputs[0], job.indices = task->inputs[1], job.output = task->output;
    if (options->has_offsets) job.offsets = task->inputs[2];
    if (options->has_weights) job.weights = task->inputs[2 + options->has_offsets];
    if ((job.offsets && !bm_offsets_span(job.offsets, options->bags, options->indices)) ||
        !plan->kernels->reduce[options->format](&job, task->first, task->end))
        *task->refused = true;
}

static bm_status check(const void *fields, const bm_op_task *call) {
    const bm_bag_options *options = &((const bag_plan *)fields)->job.options;
    if (options->has_offsets && bm_check_offsets(call->inputs[2], options->bags, options->indices, "indices"))
        return BM_INVALID;
    const int64_t *indices = call->inputs[1], lowest = options->wraps ? -options->rows : 0;
    for (int64_t at = 0; at < options->indices; at++)
        if (indices[at] < lowest || indices[at] >= options->rows)
            return bm_fail(BM_INVALID, "indices[%" PRId64 "] is %" PRId64 "; it must be from %" PRId64 " to %" PRId64,
                           at, indices[at], lowest, options->rows - 1);
    return BM_OK;
}

bm_status bm_bag_plan(const bm_bag_options *options, bm_isa isa, bm_plan **created) {
    if ((unsigned)options->format > BM_ROWS_4_BITS) return bm_fail(BM_INVALID, "no row format %d", options->format);
    if (options->mode != BM_SUM && options->mode != BM_AVERAGE && options->mode != BM_MAX)
        return bm_fail(BM_INVALID, "a bag has no mode %d", options->mode);
    const int64_t width = options->width, row_bytes[] = {4 * width, 2 * width, width + 8, (width + 1) / 2 + 4};
    bag_plan plan = {{.options = *options, .row_bytes = row_bytes[options->format]}, BM_PICK_KERNELS(bm_bag, isa)};
    plan.job.bag_length = options->indices / bm_max(options->bags, 1);
    // However narrow a row is, it takes a cache line to fetch.
    const double work = (double)(options->indices + options->bags) * (width + BM_CACHE_LINE);
    const int64_t units = width ? options->bags : 0;
    const bm_operator op = {.task = reduce_bags, .check = check, .units = units, .cycles = work / 10, .work = work};
    return bm_plan_operator(&op, &plan, sizeof plan, created);
}
