#include "ops/reduce/reduce.h"

#include "simd/lanes.h"

static void extent(const float *x, int64_t count, float low_and_high[2]) {
    enum { CHAINS = 4 };
    vf lows[CHAINS] = {0}, highs[CHAINS] = {0};
    for (int64_t at = 0; at < count; at += CHAINS * LANES) {
        BM_UNROLLED (i, CHAINS) {
            vf values = vf_load_or(x, at + i * LANES, count, (vf){0});
            lows[i] = vf_min(values, lows[i]), highs[i] = vf_max(values, highs[i]);
        }
    }
    vf lowest = vf_min(vf_min(lows[0], lows[1]), vf_min(lows[2], lows[3]));
    vf highest = vf_max(vf_max(highs[0], highs[1]), vf_max(highs[2], highs[3]));
    float low = 0, high = 0;
    BM_UNROLLED (i, LANES) low = lowest[i] < low ? lowest[i] : low, high = highest[i] > high ? highest[i] : high;
    low_and_high[0] = low, low_and_high[1] = high;
}

const bm_reduction_kernels BM_FOR_THIS_ISA(bm_reduction_kernels) = {extent};
