// The range of a tensor, by which it is quantized.
#include "base/operator.h"
#include "ops/reduce/axis.h"
#include "simd/lanes.h"

void BM_FOR_THIS_ISA(bm_extent)(const float *x, int64_t count, float low_and_high[2]) {
    enum { CHAINS = 4 };
    vf lows[CHAINS] = {0}, highs[CHAINS] = {0};
    for (int64_t at = 0; at < count; at += CHAINS * LANES) {
        BM_UNROLLED (i, CHAINS) {
            vf values = vf_load_or(x, at + i * LANES, count, (vf){0});
            lows[i] = vf_min(values, lows[i]), highs[i] = vf_max(values, highs[i]);
        }
    }
    low_and_high[0] = -vf_highest(-vf_min(vf_min(lows[0], lows[1]), vf_min(lows[2], lows[3])))[0];
    low_and_high[1] = vf_highest(vf_max(vf_max(highs[0], highs[1]), vf_max(highs[2], highs[3])))[0];
}

static bm_status run(const void *count, const bm_op_task *call) {
    BM_FOR_THIS_ISA(bm_extent)(call->inputs[0], *(const int64_t *)count, call->output);
    return BM_OK;
}

BM_PLANNER(bm_extent_plan, int64_t) {
    return bm_plan_operator(&(bm_operator){.start = run, .work = *options}, options, sizeof *options, created);
}
