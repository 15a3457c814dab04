// For each channel of each pixel, the sum of the squares of the channels around it: what LRN divides by.
#include "base/operator.h"
#include "simd/simd.h"

static size_t padded_bytes(const bm_nearby_squares_options *options) {
    return (options->before + options->channels + options->after + LANES) * sizeof(float);
}

static void sum_pixels(const void *fields, const bm_op_task *task) {
    const bm_nearby_squares_options *options = fields;
    const int64_t channels = options->channels, before = options->before, others = before + options->after;
    float *padded = memset(task->thread_scratch, 0, padded_bytes(options));
    for (int64_t first = task->first * channels; first < task->end * channels; first += channels) {
        for (int64_t at = 0; at < channels; at += LANES) {
            const vf values = vf_load_lanes((const float *)task->inputs[0] + first + at, bm_min(LANES, channels - at));
            vf_store(padded + before + at, values * values);
        }
        for (int64_t at = 0; at < channels; at += LANES) {
            vf sum = vf_load(padded + at);
            for (int64_t k = 1; k <= others; k++) sum += vf_load(padded + at + k);
            vf_store_lanes((float *)task->output + first + at, sum, bm_min(LANES, channels - at));
        }
    }
}

BM_PLANNER(bm_nearby_squares_plan, bm_nearby_squares_options) {
    bm_nearby_squares_options plan = *options;
    plan.before = bm_min(plan.before, plan.channels), plan.after = bm_min(plan.after, plan.channels);
    bm_operator op = {.task = sum_pixels, .units = plan.channels ? plan.pixels : 0};
    op.work = (double)op.units * bm_round_up(plan.channels, 8) * (plan.before + plan.after + 2);
    op.cycles = op.work / 8, op.thread_scratch_bytes = padded_bytes(&plan);
    return bm_plan_operator(&op, &plan, sizeof plan, created);
}
