#include "reduce/reduce.h"

#include "simd/exponential.h"

#include <math.h>

// The lanes of the vector that starts at `at`; the others read as `fill`.
BM_INLINE vf load_or(const float *x, int64_t at, int64_t count, float fill) {
    if (count - at >= LANES) return vf_load(x + at);
    vi lane;
    BM_UNROLLED (i, LANES) lane[i] = i;
    return vf_select(lane < (int32_t)(count - at), vf_load_lanes(x + at, count - at), vf_splat(fill));
}

static void softmax(const float *x, float *y, int64_t width) {
    vf tops = vf_splat(-INFINITY);
    for (int64_t at = 0; at < width; at += LANES) tops = vf_max(load_or(x, at, width, -INFINITY), tops);
    float top = -INFINITY, total = 0;
    BM_UNROLLED (i, LANES) top = tops[i] > top ? tops[i] : top;
    // Element i goes to sum i % 16, however wide a vector is.
    enum { SUMS = 16 };
    float sums[SUMS] = {0};
    for (int64_t at = 0; at < width; at += LANES) {
        vf powers = vf_exp(load_or(x, at, width, -INFINITY) - top);
        vf_store(sums + at % SUMS, vf_load(sums + at % SUMS) + powers);
        vf_store_lanes(y + at, powers, bm_min(LANES, width - at));
    }
    BM_UNROLLED (i, SUMS) total += sums[i];
    for (int64_t at = 0; at < width; at += LANES)
        vf_store_lanes(y + at, load_or(y, at, width, 0) / total, bm_min(LANES, width - at));
}

static void extent(const float *x, int64_t count, float low_and_high[2]) {
    enum { CHAINS = 4 };
    vf lows[CHAINS] = {0}, highs[CHAINS] = {0};
    for (int64_t at = 0; at < count; at += CHAINS * LANES) {
        BM_UNROLLED (i, CHAINS) {
            vf values = load_or(x, bm_min(at + i * LANES, count), count, 0);
            lows[i] = vf_min(values, lows[i]), highs[i] = vf_max(values, highs[i]);
        }
    }
    vf lowest = vf_min(vf_min(lows[0], lows[1]), vf_min(lows[2], lows[3]));
    vf highest = vf_max(vf_max(highs[0], highs[1]), vf_max(highs[2], highs[3]));
    float low = 0, high = 0;
    BM_UNROLLED (i, LANES) low = lowest[i] < low ? lowest[i] : low, high = highest[i] > high ? highest[i] : high;
    low_and_high[0] = low, low_and_high[1] = high;
}

const bm_reduction_kernels BM_FOR_THIS_ISA(bm_reduction_kernels) = {softmax, extent};
