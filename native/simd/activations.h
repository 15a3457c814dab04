// The activations that a float layer applies to a tile of its output, while that is still in the first-level cache.
// They stay out of line, as the tile has no registers to spare for them.
#pragma once

#include "bytemill_types.h"
#include "simd/exponential.h"
#include "simd/lanes.h"

BM_INLINE void activate_rows(vf function(vf), float *y, int64_t pitch, int rows, int64_t count) {
    for (int row = 0; row < rows; row++, y += pitch) {
        int64_t at = 0;
        for (; at + LANES <= count; at += LANES) vf_store(y + at, function(vf_load(y + at)));
        if (at < count) vf_store_lanes(y + at, function(vf_load_lanes(y + at, count - at)), count - at);
    }
}

// In place, on `rows` rows of `count` floats.
BM_NOINLINE void bm_activate(bm_activation activation, float *y, int64_t pitch, int rows, int64_t count) {
    switch (activation) {
    case BM_NO_ACTIVATION:
        break;
    case BM_GELU:
        activate_rows(vf_gelu, y, pitch, rows, count);
        break;
    case BM_GELU_TANH:
        activate_rows(vf_gelu_tanh, y, pitch, rows, count);
        break;
    case BM_SILU:
        activate_rows(vf_silu, y, pitch, rows, count);
        break;
    case BM_HARD_SWISH:
        activate_rows(vf_hard_swish, y, pitch, rows, count);
        break;
    }
}
