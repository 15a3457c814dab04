// exp and the functions made of it. They use only add, multiply and divide, so every CPU gets the same bits.
#pragma once

#include "simd/simd.h"

BM_INLINE vf power_of_two(vi exponent) { return (vf)(((vu)exponent + 127) << 23); }

// Within 2 ulp: x = n ln 2 + r, and a Taylor series for exp(r).
BM_INLINE vf vf_exp(vf x) {
    const vf shift = vf_splat(0x1.8p23f); // adding it leaves a whole number in the low bits
    x = vf_clamp(x, vf_splat(-104.0f), vf_splat(89.0f));
    vf shifted = x * 0x1.715476p0f + shift, whole = shifted - shift;
    vf r = x - whole * 0x1.62e4p-1f - whole * 0x1.7f7d1cp-20f; // ln 2 in two parts; the first product is exact
    vf series = vf_splat(1.0f / 5040);
    const float coefficients[] = {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 1.0f / 2, 1.0f, 1.0f};
    BM_UNROLLED (i, 7) series = series * r + coefficients[i];
    // Two factors, since 2^n alone may lie outside the normal range.
    vi n = (vi)((vu)shifted - (vu)shift), half = n >> 1;
    return series * power_of_two(half) * power_of_two(n - half);
}

BM_INLINE vf vf_sigmoid(vf x) { return 1.0f / (1.0f + vf_exp(-x)); }

BM_INLINE vf vf_tanh(vf x) {
    vf size = (vf)((vi)x & INT32_MAX), square = size * size;
    vf far = 1.0f - 2.0f / (vf_exp(size + size) + 1.0f);
    // Near zero that difference cancels, and the series takes over.
    vf series = ((square * (62.0f / 2835) - 17.0f / 315) * square + 2.0f / 15) * square - 1.0f / 3;
    vf result = vf_select(size < 0.25f, size + size * square * series, far);
    return (vf)((vi)result | ((vi)x & INT32_MIN));
}
