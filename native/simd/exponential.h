// exp and the functions made of it, for the kernels of maps and softmax. They use only exactly rounded operations and
// never the C library, so every CPU gets the same bits.
#pragma once

#include "simd/simd.h"

BM_INLINE vf power_of_two(vi exponent) { return (vf)(((vu)exponent + 127) << 23); }

// Writes x as n ln 2 + r with r near zero, and gives exp(r) by its Taylor series. Then exp(x) is exp(r) * 2^n: for
// x = 5, n is 7 and r is 0.148, and 1.159 * 128 is 148.4.
BM_INLINE vf exp_of_remainder(vf x, vi *n) {
    const vf shift = vf_splat(0x1.8p23f); // adding it leaves a whole number in the low bits
    vf shifted = vf_fma(x, vf_splat(0x1.715476p0f), shift), whole = shifted - shift;
    *n = (vi)((vu)shifted - (vu)shift);
    vf r = vf_fma(whole, vf_splat(-0x1.7f7d1cp-20f), vf_fma(whole, vf_splat(-0x1.62e4p-1f), x)); // ln 2 in two parts
    vf series = vf_splat(1.0f / 720);
    const float coefficients[] = {1.0f / 120, 1.0f / 24, 1.0f / 6, 1.0f / 2, 1.0f, 1.0f};
    BM_UNROLLED (i, 6) series = vf_fma(series, r, vf_splat(coefficients[i]));
    return series;
}

// Within 4 ulp. 2^n is applied as two factors, since it may itself lie outside the normal range of a float.
BM_INLINE vf vf_exp(vf x) {
    vi n;
    vf series = exp_of_remainder(vf_clamp(x, vf_splat(-104.0f), vf_splat(89.0f)), &n);
    return series * power_of_two(n >> 1) * power_of_two(n - (n >> 1));
}

// At the upper limit n is 128, whose power is infinite.
BM_INLINE vf vf_sigmoid(vf x) {
    vi n;
    vf series = exp_of_remainder(vf_clamp(-x, vf_splat(-80.0f), vf_splat(89.0f)), &n);
    return 1.0f / vf_fma(series, power_of_two(n), vf_splat(1.0f));
}

BM_INLINE vf vf_tanh(vf x) {
    vf size = (vf)((vi)x & INT32_MAX), square = size * size;
    vf far = 1.0f - 2.0f / (vf_exp(size + size) + 1.0f);
    // Near zero that difference cancels, and the series takes over.
    vf series = ((square * (62.0f / 2835) - 17.0f / 315) * square + 2.0f / 15) * square - 1.0f / 3;
    vf result = vf_select(size < 0.25f, size + size * square * series, far);
    return (vf)((vi)result | ((vi)x & INT32_MIN));
}
