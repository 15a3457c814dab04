// Attention over a batch of matrices of one size, as ONNX graphs have it: padded, with the mask as a bias. A task is
// some of the queries of one head.
#include "attention/attention.h"
#include "base/plan.h"
#include "base/status.h"
#include "runtime/threads/thread_pool.h"

enum { TASK_QUERIES = 384 }; // enough to repay copying the keys and values once more

typedef struct {
    bm_plan base;
    bm_batched_attention_options options;
    const bm_attention_kernels *kernels;
    int64_t parts, worker_floats;
    int threads;
} attention_plan;

typedef struct {
    const attention_plan *plan;
    const void *const *inputs;
    float *y, *scratch;
} attention_call;

static void run_task(const void *context, int64_t task, int worker) {
    const attention_call *call = context;
    const attention_plan *plan = call->plan;
    const bm_batched_attention_options *options = &plan->options;
    const int64_t head = task / plan->parts, part = task % plan->parts;
    const int64_t first = bm_part_start(options->queries, plan->parts, part);
    const bool is_next_beside =
        bm_matrix_start(&options->k, head + 1) - bm_matrix_start(&options->k, head) == options->head_size;
    bm_attention_job job = {
        .q = bm_matrix_rows(call->inputs[0], &options->q, head, first),
        .k = bm_matrix_rows(call->inputs[1], &options->k, head, 0),
        .v = bm_matrix_rows(call->inputs[2], &options->v, head, 0),
        .queries = bm_part_start(options->queries, plan->parts, part + 1) - first,
        .keys = options->keys,
        .head_size = options->head_size,
        .value_size = options->value_size,
        .look_back = options->queries,
        .look_ahead = options->keys,
        .scale = options->scale,
        .zero_for_nan = options->zero_for_nan || !options->keys,
        .output = call->y + bm_matrix_start(&options->y, head) + first * options->y.row_stride,
        .output_pitch = options->y.row_stride,
        .scratch = call->scratch + worker * plan->worker_floats,
        .next_head = is_next_beside ? options->head_size : 0,
    };
    if (options->has_bias) job.bias = bm_matrix_rows(call->inputs[3], &options->bias, head, first);
    plan->kernels->attend(&job);
}

static bm_status run(const bm_plan *base, const void *const *inputs, void *output, void *scratch) {
    const attention_plan *plan = (const attention_plan *)base;
    const int64_t tasks = plan->options.count * plan->parts;
    if (tasks) bm_parallel_for(tasks, plan->threads, run_task, &(attention_call){plan, inputs, output, scratch});
    return BM_OK;
}

bm_status bm_batched_attention_plan(const bm_batched_attention_options *options, bm_isa isa, bm_plan **created) {
    if (options->keys > BM_MAX_KEYS) return bm_fail(BM_INVALID, "attention takes at most %d keys", BM_MAX_KEYS);
    attention_plan *plan = bm_plan_create(sizeof *plan, run);
    if (!plan) return BM_NO_MEMORY;
    const double work_per_key = (double)options->count * options->queries * (options->head_size + options->value_size);
    plan->options = *options;
    plan->kernels = BM_PICK_KERNELS(bm_attention, isa);
    plan->parts = options->value_size ? bm_divide_up(options->queries, TASK_QUERIES) : 0;
    plan->threads = bm_threads_for(work_per_key * (16 + options->keys) / 12);
    if (options->count && plan->parts) // or the other sizes belong to empty tensors, and have no bound
        plan->worker_floats = bm_attention_scratch_floats(options->keys, options->head_size, options->value_size);
    plan->base.cost.work = work_per_key * options->keys;
    plan->base.cost.scratch_bytes = sizeof(float) * plan->threads * plan->worker_floats;
    *created = &plan->base;
    return BM_OK;
}
