// Attention over sequences that lie end to end without padding. A task is one head of one sequence.
#include "base/plan.h"

#include "attention/attention.h"
#include "base/offsets.h"
#include "base/status.h"
#include "runtime/threads/thread_pool.h"

#include <inttypes.h>

typedef struct {
    bm_plan base;
    bm_attention_options options;
    bm_isa isa;
    int64_t longest; // the most tokens that one sequence can have
    int64_t kernel_floats, worker_floats;
    int threads;
} attention_plan;

typedef struct {
    const attention_plan *plan;
    const float *qkv, *position_bias, *rotary;
    const int64_t *offsets;
    float *y, *scratch;
} attention_call;

// Writes one head's bias for every distance within `length` tokens, and returns the place of distance 0.
static const float *spread_bias(const float *table, int64_t radius, int64_t length, float *spread) {
    for (int64_t distance = 1 - length; distance < length; distance++)
        spread[length + distance] = table[radius + bm_clamp(distance, -radius, radius)];
    return spread + length;
}

static void run_task(const void *context, int64_t task, int worker) {
    const attention_call *call = context;
    const attention_plan *plan = call->plan;
    const bm_attention_options *options = &plan->options;
    const int64_t sequence = task / options->heads, head = task % options->heads;
    const int64_t first = call->offsets[sequence], length = call->offsets[sequence + 1] - first;
    if (!length) return;
    const int64_t width = options->heads * options->head_size;
    const int64_t window = options->window < 0 ? length : bm_min(options->window, length);
    const float *q = call->qkv + first * 3 * width + head * options->head_size;
    bm_attention_job job = {
        .q = {q, 3 * width},
        .k = {q + width, 3 * width},
        .v = {q + 2 * width, 3 * width},
        .rotary = call->rotary,
        .queries = length,
        .keys = length,
        .head_size = options->head_size,
        .value_size = options->head_size,
        .look_back = window,
        .look_ahead = window,
        .scale = options->scale,
        .output = call->y + first * width + head * options->head_size,
        .output_pitch = width,
        .scratch = call->scratch + worker * plan->worker_floats,
        .next_head = head + 1 < options->heads ? options->head_size : 0,
    };
    if (call->position_bias) {
        const float *table = call->position_bias + head * (2 * options->bias_radius + 1);
        job.bias =
            (bm_float_rows){spread_bias(table, options->bias_radius, length, job.scratch + plan->kernel_floats), -1};
    }
    BM_PICK_KERNELS(bm_attention, plan->isa)->attend(&job);
}

static bm_status run(const bm_plan *base, const void *const *inputs, void *output, void *scratch) {
    const attention_plan *plan = (const attention_plan *)base;
    const bm_attention_options *options = &plan->options;
    const attention_call call = {
        .plan = plan,
        .qkv = inputs[0],
        .offsets = inputs[1],
        .position_bias = options->has_position_bias ? inputs[2] : NULL,
        .rotary = options->has_rotary ? inputs[2 + options->has_position_bias] : NULL,
        .y = output,
        .scratch = scratch,
    };
    bm_status status = bm_check_offsets(call.offsets, options->sequences, options->tokens, "tokens");
    if (status) return status;
    for (int64_t i = 0; i < options->sequences; i++)
        if (call.offsets[i + 1] - call.offsets[i] > plan->longest)
            return bm_fail(BM_INVALID, "sequence %" PRId64 " has %" PRId64 " tokens; attention takes at most %" PRId64,
                           i, call.offsets[i + 1] - call.offsets[i], plan->longest);
    if (options->tokens) bm_parallel_for(options->sequences * options->heads, plan->threads, run_task, &call);
    return BM_OK;
}

bm_status bm_attention_plan(const bm_attention_options *options, bm_isa isa, bm_plan **created) {
    attention_plan *plan = bm_plan_create(sizeof *plan, run);
    if (!plan) return BM_NO_MEMORY;
    plan->options = *options;
    plan->isa = isa;
    plan->longest = bm_min(options->tokens, options->has_rotary ? options->rotary_positions : BM_MAX_KEYS);
    plan->kernel_floats = bm_attention_scratch_floats(plan->longest, options->head_size, options->head_size);
    plan->worker_floats = bm_round_up(plan->kernel_floats + 2 * plan->longest, BM_CACHE_LINE / 4);

    // The lengths are data. The threads are for sequences of equal length, and the work is that of the worst case.
    const double work_per_key = 2.0 * options->tokens * options->heads * options->head_size;
    const double window_keys = options->window < 0 ? plan->longest : 2.0 * options->window + 1;
    plan->threads = bm_threads_for(work_per_key * (16 + options->tokens / bm_max(options->sequences, 1)) / 12);
    plan->base.cost.work = work_per_key * (window_keys < plan->longest ? window_keys : plan->longest);
    plan->base.cost.scratch_bytes = 4 * plan->threads * plan->worker_floats;
    *created = &plan->base;
    return BM_OK;
}
