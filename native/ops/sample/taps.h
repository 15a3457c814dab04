// Reading a channels-last float32 image at positions that are data: the points of a grid, or the bins of some boxes.
// Each output pixel is made from a list of taps, and only pixels inside the image ever get into such a list.
// Each lane is one channel, and taps are taken in order, so the width of a vector changes no result.
#pragma once

#include "base/operator.h"
#include "simd/simd.h"

#include <math.h>

typedef struct {
    int64_t offset; // in floats
    float weight;
} bm_tap;

enum { MOST_TAPS = 64, BLOCK_VECTORS = 4 };

// The last of the vectors has `lanes`. The result starts from `initial`, or from what y holds if `continues`.
BM_INLINE void combine_block(const float *x, const bm_tap *taps, int count, int vectors, int lanes, bool highest,
                             bool continues, float initial, float *y) {
    vf results[BLOCK_VECTORS];
    BM_UNROLLED (v, vectors) results[v] = continues ? vf_load_lanes(y + v * LANES, lanes) : vf_splat(initial);
    _Pragma("GCC unroll 4") for (int k = 0; k < count; k++) {
        BM_UNROLLED (v, vectors) {
            const vf term = taps[k].weight * vf_load_lanes(x + taps[k].offset + v * LANES, lanes);
            results[v] = highest ? vf_maximum(results[v], term) : results[v] + term;
        }
    }
    BM_UNROLLED (v, vectors) vf_store_lanes(y + v * LANES, results[v], lanes);
}

// The sum, or the highest, of the weighted pixels.
BM_INLINE void combine(const float *x, const bm_tap *taps, int count, int64_t channels, bool highest, bool continues,
                       float initial, float *y) {
#define BLOCK(vectors, lanes) combine_block(x + at, taps, count, vectors, lanes, highest, continues, initial, y + at)
    int64_t at = 0;
    for (; at + BLOCK_VECTORS * LANES <= channels; at += BLOCK_VECTORS * LANES) BLOCK(BLOCK_VECTORS, LANES);
    for (; at + LANES <= channels; at += LANES) BLOCK(1, LANES);
    if (at < channels) channels - at == 1 ? BLOCK(1, 1) : channels - at == 3 ? BLOCK(1, 3) : BLOCK(1, channels - at);
}

static inline bm_operator sampling(bm_op_function *task, int64_t units, double taps, int64_t channels) {
    const double work = taps * (channels + 64);
    return (bm_operator){.task = task, .units = channels ? units : 0, .cycles = work / 8, .work = work};
}
