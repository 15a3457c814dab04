// Float32 functions beyond those of exponential.h, made like them of exactly rounded operations only.
#pragma once

#include "simd/exponential.h"

#include <math.h>

// `magnitude` must not have its sign bit set, unless x has too.
BM_INLINE vf vf_signed_like(vf magnitude, vf x) { return (vf)((vi)magnitude | ((vi)x & INT32_MIN)); }

// Writes x as 2^n (1 + f), with 1 + f between sqrt(1/2) and sqrt(2). Then log(1 + f) = 2 atanh(s) for s = f / (2 + f),
// whose series is rearranged so that the exact term f comes in last. Within 1 ulp.
BM_INLINE vf vf_log(vf x) {
    const int32_t root_of_half = 0x3f3504f3;
    const vi is_denormal = x < 0x1p-126f;
    const vi offset = (vi)((vu)vf_select(is_denormal, x * 0x1p24f, x) - root_of_half);
    const vf n = vf_from_vi((offset >> 23) - (is_denormal & 24));
    const vf f = (vf)((offset & 0x7fffff) + root_of_half) - 1.0f, s = f / (2.0f + f), half_square = 0.5f * f * f;
    const vf series = s * s * vf_evaluate(s * s, (const float[]){2.0f / 9, 2.0f / 7, 2.0f / 5, 2.0f / 3}, 4);
    const vf small = vf_fma(s, half_square + series, n * 0x1.7f7d1cp-20f) - half_square;
    const vf result = vf_fma(n, vf_splat(0x1.62e4p-1f), small + f);
    const vf special = vf_select(x == 0.0f, vf_splat(-INFINITY), vf_select(x < 0.0f, vf_splat(NAN), x));
    return vf_select((x > 0.0f) & (x < INFINITY), result, special);
}

// log(1 + x). The quotient puts back what the sum lost to rounding.
BM_INLINE vf vf_log1p(vf x) {
    const vf sum = 1.0f + x, lost = (x - (sum - 1.0f)) / sum;
    return vf_select(sum == 1.0f, x, vf_log(sum) + (vf)((vi)lost & (lost == lost)));
}

// exp(x) - 1, as 2^n (exp(r) - 1) + 2^n - 1. It is computed halved, since 2^n itself may overflow.
BM_INLINE vf vf_expm1(vf x) {
    const vf shift = vf_splat(0x1.8p23f), clamped = vf_clamp(x, vf_splat(-20.0f), vf_splat(89.0f));
    const vf shifted = vf_fma(clamped, vf_splat(0x1.715476p0f), shift), whole = shifted - shift;
    const vf r = vf_fma(whole, vf_splat(-0x1.7f7d1cp-20f), vf_fma(whole, vf_splat(-0x1.62e4p-1f), clamped));
    const float taylor[] = {1.0f / 5040, 1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 1.0f / 2};
    const vf half_power = power_of_two((vi)((vu)shifted - (vu)shift - 1));
    const vf half = vf_fma(half_power, vf_fma(r * r, vf_evaluate(r, taylor, 6), r), half_power - 0.5f);
    return vf_select(vf_magnitude(x) < 0x1p-25f, x, half + half);
}

// Two least-squares fits at Chebyshev points: below 1, erf(x) / x - 1 in x^2; from 1 to 4, log(1 - erf(x)) in x - 1.
BM_INLINE vf vf_erf(vf x) {
    const float inner[] = {0x1.4a9daap-14f, -0x1.a46b4p-11f, 0x1.541636p-8f, -0x1.b7fb38p-6f,
                           0x1.ce2d18p-4f,  -0x1.81273ep-2f, 0x1.06eba8p-3f};
    const float outer[] = {0x1.601fp-13f,  -0x1.ceb3acp-10f, 0x1.41aba8p-7f, -0x1.53a8p-5f,
                           -0x1.afae5p-1f, -0x1.51c9a6p+1f,  -0x1.d97fcp+0f};
    const vf size = vf_min(vf_splat(4.0f), vf_magnitude(x));
    vi n;
    const vf series = exp_of_remainder(vf_evaluate(size - 1.0f, outer, 7), &n);
    const vf far = vf_fma(-series, power_of_two(n), vf_splat(1.0f));
    return vf_signed_like(vf_select(size < 1.0f, vf_fma(size, vf_evaluate(size * size, inner, 7), size), far), x);
}
