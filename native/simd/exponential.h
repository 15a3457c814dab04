// exp, the functions made of it, and the activations that maps and layers share. They use only exactly rounded
// operations and never the C library, so every CPU gets the same bits.
#pragma once

#include "simd/simd.h"

BM_INLINE vf power_of_two(vi exponent) { return (vf)(((vu)exponent + 127) << 23); }

// Horner's rule, with the highest power's coefficient first.
BM_INLINE vf vf_evaluate(vf x, const float *coefficients, int count) {
    vf sum = vf_splat(coefficients[0]);
    BM_UNROLLED (i, count - 1) sum = vf_fma(sum, x, vf_splat(coefficients[i + 1]));
    return sum;
}

// Writes x as n ln 2 + r with r near zero, and gives exp(r) by its Taylor series. Then exp(x) is exp(r) * 2^n: for
// x = 5, n is 7 and r is 0.148, and 1.159 * 128 is 148.4.
BM_INLINE vf exp_of_remainder(vf x, vi *n) {
    const vf shift = vf_splat(0x1.8p23f); // adding it leaves a whole number in the low bits
    vf shifted = vf_fma(x, vf_splat(0x1.715476p0f), shift), whole = shifted - shift;
    *n = (vi)((vu)shifted - (vu)shift);
    vf r = vf_fma(whole, vf_splat(-0x1.7f7d1cp-20f), vf_fma(whole, vf_splat(-0x1.62e4p-1f), x)); // ln 2 in two parts
    return vf_evaluate(r, (const float[]){1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 1.0f / 2, 1.0f, 1.0f}, 7);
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

// 2^x for x from -126 to 127, within 2 ulp. It has fewer steps than vf_exp, for callers that know their range.
BM_INLINE vf vf_exp2(vf x) {
    const vf shift = vf_splat(0x1.8p23f + 127); // adding it leaves the biased exponent in the low bits
    const vf shifted = x + shift, fraction = x - (shifted - shift);
    const float minimax_fit[] = {0x1.5bba3ap-10f, 0x1.3cea98p-7f, 0x1.c6b752p-5f, 0x1.ebf9bcp-3f, 0x1.62e42ap-1f, 1.0f};
    return vf_evaluate(fraction, minimax_fit, 6) * (vf)((vu)shifted << 23);
}

// x * P(x), where P is the normal distribution function. That equals max(x, 0) - |x| * P(-|x|), and the logarithm of
// the tail P(-|x|) is smooth enough for a short polynomial. The error is below 3e-7 * max(1, x).
BM_INLINE vf vf_gelu(vf x) {
    const vf size = vf_min((vf)((vi)x & INT32_MAX), vf_splat(10.0f));
    const float log_tail[] = {2.38614624e-5f, -6.89339882e-4f, 7.8234988e-3f, -5.30276568e-2f,
                              -0.459041522f,  -1.15112184f,    -1.0f};
    const vf positive_part = x - vf_min(x, vf_splat(0)); // unlike max(x, 0), NaN for minus infinity, as x * P(x) is
    return vf_fma(-size, vf_exp2(vf_evaluate(size, log_tail, 7)), positive_part);
}

// Gelu's tanh approximation, written with (1 + tanh(u)) / 2 = sigmoid(2u).
BM_INLINE vf vf_gelu_tanh(vf x) {
    return x * vf_sigmoid(x * vf_fma(x * x, vf_splat(1.59576912f * 0.044715f), vf_splat(1.59576912f)));
}

// x * sigmoid(x). At the upper limit the power of two is infinite, so a very negative x gives zero.
BM_INLINE vf vf_silu(vf x) {
    return x / (1.0f + vf_exp2(vf_clamp(x * -0x1.715476p0f, vf_splat(-126.0f), vf_splat(128.0f))));
}

BM_INLINE vf vf_hard_swish(vf x) {
    return x * vf_clamp(vf_fma(x, vf_splat(1.0f / 6), vf_splat(0.5f)), vf_splat(0), vf_splat(1));
}
