// Advanced SIMD with the dot product of signed bytes, as on Graviton 2, Ampere Altra and Apple M1.
// Kernels get it through simd.h, and portable.h says what each must do.
#pragma once

#include "simd/neon.h"

BM_INLINE vi vi_dot(vi sum, vi inputs, vi weights) { return vdotq_s32(sum, (int8x16_t)inputs, (int8x16_t)weights); }

BM_INLINE vi vi_dot_broadcast(vi sum, vi input, vi weights) {
    return vdotq_laneq_s32(sum, (int8x16_t)weights, (int8x16_t)input, 0);
}
