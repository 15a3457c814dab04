// The elementary functions on vectors of doubles. They serve float64 tensors, and the float32 functions that are too
// rare to deserve code of their own. Each is a Taylor series after argument reduction, with no FMA, which the portable
// set lacks for doubles.
#pragma once

#include "ops/map/quarter_turns.h"
#include "simd/simd.h"

#include <math.h>

enum { WIDE_LANES = LANES / 2 };

typedef double vw __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t vbits __attribute__((vector_size(VECTOR_BYTES)));

#define SIGN_BIT (1ull << 63)
#define HALF_PI 0x1.921fb54442d18p0
#define LN2_HIGH 0x1.62e42feep-1 // short enough that its product with any exponent is exact
#define LN2_LOW 0x1.a39ef35793c76p-33
#define WHOLE_SHIFT 0x1.8p52 // adding it leaves a whole number in the low bits

// `mask` is the result of a comparison.
#define vw_select(mask, yes, no) ((vw)vi_select((vi)(mask), (vi)(yes), (vi)(no)))

BM_INLINE vw vw_splat(double value) { return value - (vw){0}; }
BM_INLINE vw vw_abs(vw x) { return (vw)((vbits)x & ~SIGN_BIT); }
BM_INLINE vw vw_times_sign_of(vw value, vw x) { return (vw)((vbits)value ^ ((vbits)x & SIGN_BIT)); }
BM_INLINE vw vw_at_most(vw x, double high) { return vw_select(x > high, vw_splat(high), x); }
BM_INLINE vw vw_at_least(vw x, double low) { return vw_select(x < low, vw_splat(low), x); }

BM_INLINE vw vw_sqrt(vw x) {
    BM_UNROLLED (i, WIDE_LANES) x[i] = sqrt(x[i]);
    return x;
}

// Ties go to even.
BM_INLINE vw vw_nearest(vw x) {
    const vw size = vw_abs(x);
    return vw_times_sign_of(vw_select(size < 0x1p52, size + 0x1p52 - 0x1p52, size), x);
}

BM_INLINE vw vw_floor(vw x) {
    const vw nearest = vw_nearest(x);
    return vw_select(nearest > x, nearest - 1, nearest);
}

// The sum of z^k / (first + step * k)! for k below `count`.
BM_INLINE vw factorial_series(vw z, int first, int step, int count) {
    static const double factorials[] = {
        1,      1,       2,        6,         24,         120,         720,           5040,           40320,
        362880, 3628800, 39916800, 479001600, 6227020800, 87178291200, 1307674368000, 20922789888000, 355687428096000};
    vw sum = vw_splat(1 / factorials[first + step * (count - 1)]);
    BM_UNROLLED (k, count - 1) sum = sum * z + 1 / factorials[first + step * (count - 2 - k)];
    return sum;
}

// The sum of z^k / (2 k + 3) for k below `count`: what follows the first term in the series of atanh and atan.
BM_INLINE vw odd_series(vw z, int count) {
    vw sum = vw_splat(1.0 / (2 * count + 1));
    BM_UNROLLED (k, count - 1) sum = sum * z + 1.0 / (2 * (count - k) - 1);
    return sum;
}

BM_INLINE vw vw_power_of_two(vw whole) { return (vw)(((vbits)(whole + WHOLE_SHIFT) + 1023) << 52); }

// Writes x as n ln 2 + r, and gives exp(r) - 1.
BM_INLINE vw expm1_of_remainder(vw x, vw *n) {
    *n = x * 0x1.71547652b82fep0 + WHOLE_SHIFT - WHOLE_SHIFT;
    const vw r = x - *n * LN2_HIGH - *n * LN2_LOW;
    return r + r * r * factorial_series(r, 2, 1, 12);
}

// It takes two factors, since 2^n alone may lie outside the normal range.
static vw vw_exp(vw x) {
    vw n;
    const vw series = expm1_of_remainder(vw_at_least(vw_at_most(x, 710), -746), &n);
    const vw half = n * 0.5 + WHOLE_SHIFT - WHOLE_SHIFT;
    return (1 + series) * vw_power_of_two(half) * vw_power_of_two(n - half);
}

static vw vw_expm1(vw x) {
    vw n;
    const vw series = expm1_of_remainder(vw_at_least(vw_at_most(x, 710), -40), &n), half_power = vw_power_of_two(n - 1);
    return vw_select(vw_abs(x) < 0x1p-54, x, 2 * (half_power * series + (half_power - 0.5)));
}

// As vf_log does it.
static vw vw_log(vw x) {
    const uint64_t root_of_half = 0x3fe6a09e667f3bcd, one = 0x3ff0000000000000;
    const vbits is_denormal = (vbits)(x < 0x1p-1022);
    const vbits offset = (vbits)vw_select(is_denormal, x * 0x1p54, x) + (one - root_of_half);
    const vw n = (vw)((vbits)vw_splat(WHOLE_SHIFT) + (offset >> 52) - (is_denormal & 54)) - (WHOLE_SHIFT + 1023);
    const vw f = (vw)((offset << 12 >> 12) + root_of_half) - 1, s = f / (2 + f), half_square = 0.5 * f * f;
    const vw small = s * (half_square + 2 * (s * s) * odd_series(s * s, 10)) + n * LN2_LOW - half_square;
    const vw special = vw_select(x == 0, vw_splat(-INFINITY), vw_select(x < 0, vw_splat(NAN), x));
    return vw_select((vi)(x > 0) & (vi)(x < INFINITY), n * LN2_HIGH + (small + f), special);
}

static vw vw_log1p(vw x) {
    const vw sum = 1 + x, lost = (x - (sum - 1)) / sum;
    return vw_select(sum == 1, x, vw_log(sum) + vw_select(lost == lost, lost, vw_splat(0)));
}

// With C's special cases. The error grows with the logarithm of the result, to 2^-42 at the ends of the range.
static vw vw_pow(vw x, vw y) {
    const vi is_whole = (vi)(vw_nearest(y) == y), is_odd = is_whole & (vi)(vw_nearest(y * 0.5) != y * 0.5);
    const vw size = vw_select((vi)(vw_abs(x) == 1) | (vi)(y == 0), vw_splat(1), vw_exp(y * vw_log(vw_abs(x))));
    const vi is_undefined = (vi)(x < 0) & (vi)(x > -INFINITY) & ~is_whole;
    return vw_select(is_undefined, vw_splat(NAN), vw_select(is_odd, vw_times_sign_of(size, x), size));
}

// Writes a `size` that is not negative as n pi/2 + r, and gives r. Up to 2^20, n times each of the first three parts of
// pi/2 is exact. The low bits of `turns` are those of n.
BM_INLINE vw remove_quarter_turns(vw size, vbits *turns) {
    const vw shifted = size * 0x1.45f306dc9c883p-1 + WHOLE_SHIFT, n = shifted - WHOLE_SHIFT;
    vw r = size - n * 0x1.921fb544p0 - n * 0x1.0b4611a6p-34 - n * 0x1.3198a2ep-69 - n * 0x1.b839a252049c1p-104;
    *turns = (vbits)shifted;
    const vi is_large = (vi)(size > 0x1p20) & (vi)(size < INFINITY);
    if (vi_test(is_large, is_large)) {
        for (int i = 0, count; i < WIDE_LANES; i++)
            if (is_large[2 * i]) r[i] = bm_remove_quarter_turns(size[i], &count), (*turns)[i] = count;
    }
    return r;
}

// sin(r + turns * pi/2)
BM_INLINE vw turned_sine(vw r, vbits turns) {
    const vw z = -(r * r), sine = r + r * z * factorial_series(z, 3, 2, 8),
             cosine = 1 + z * factorial_series(z, 2, 2, 8);
    return (vw)((vbits)vw_select(-(turns & 1), cosine, sine) ^ (turns >> 1 << 63));
}

static vw vw_sin(vw x) {
    vbits turns;
    const vw r = remove_quarter_turns(vw_abs(x), &turns);
    return vw_times_sign_of(turned_sine(r, turns), x);
}

static vw vw_cos(vw x) {
    vbits turns;
    const vw r = remove_quarter_turns(vw_abs(x), &turns);
    return turned_sine(r, turns + 1);
}

static vw vw_tan(vw x) { return vw_sin(x) / vw_cos(x); }

// Measures the angle from the nearest of 0, pi/4 and pi/2, which leaves a tangent of at most tan(pi/8).
static vw vw_atan(vw x) {
    const vw size = vw_abs(x);
    const vi is_low = (vi)(size < 0.4142), is_high = (vi)(size > 2.4142);
    const vw t = vw_select(is_low, size, vw_select(is_high, -1 / size, (size - 1) / (size + 1))), z = -(t * t);
    const vw start = vw_select(is_low, vw_splat(0), vw_select(is_high, vw_splat(HALF_PI), vw_splat(HALF_PI / 2)));
    return vw_times_sign_of(start + (t + t * z * odd_series(z, 20)), x);
}

static vw vw_asin(vw x) { return vw_atan(x / vw_sqrt((1 - x) * (1 + x))); }
static vw vw_acos(vw x) { return 2 * vw_atan(vw_sqrt((1 - x) / (1 + x))); }

// exp(size) / 2, which is finite a little further than exp(size) is.
BM_INLINE vw half_exp(vw size) {
    const vw root = vw_exp(0.5 * size);
    return 0.5 * root * root;
}

static vw vw_sinh(vw x) {
    const vw size = vw_abs(x), grown = vw_expm1(size);
    return vw_times_sign_of(vw_select(size > 700, half_exp(size), 0.5 * (grown + grown / (grown + 1))), x);
}

static vw vw_cosh(vw x) {
    const vw half = half_exp(vw_abs(x));
    return half + 0.25 / half;
}

static vw vw_tanh(vw x) {
    const vw grown = vw_expm1(2 * vw_at_most(vw_abs(x), 20));
    return vw_times_sign_of(grown / (grown + 2), x);
}

// log(1 + near), or log(2 size) where `size` is so large that `near`, which holds its square, might overflow.
BM_INLINE vw log_of_far_or_near(vw size, vw near) {
    const vi is_far = (vi)(size > 0x1p60);
    return vw_log1p(vw_select(is_far, size, near)) + vw_select(is_far, vw_splat(LN2_HIGH + LN2_LOW), vw_splat(0));
}

static vw vw_asinh(vw x) {
    const vw size = vw_abs(x);
    return vw_times_sign_of(log_of_far_or_near(size, size + x * x / (1 + vw_sqrt(1 + x * x))), x);
}

static vw vw_acosh(vw x) { return log_of_far_or_near(x, (x - 1) + vw_sqrt(x - 1) * vw_sqrt(x + 1)); }

static vw vw_atanh(vw x) {
    const vw size = vw_abs(x);
    return vw_times_sign_of(0.5 * vw_log1p(2 * size / (1 - size)), x);
}

static vw vw_sigmoid(vw x) {
    const vw small = vw_exp(-vw_abs(x));
    return vw_select(x < 0, small, vw_splat(1)) / (1 + small);
}

// 2 / sqrt(pi) * exp(-x^2) times the sum of x (2 x^2)^k / (2 k + 1)!!, whose terms cannot cancel. From 6 on it is 1.
static vw vw_erf(vw x) {
    const vw size = vw_abs(x), square = vw_at_most(size * size, 36);
    vw sum = vw_splat(1);
    for (int k = 100; k > 0; k--) sum = 1 + sum * (square / (k + 0.5));
    const vw result = vw_at_most(0x1.20dd750429b6dp0 * vw_exp(-square) * sum * size, 1);
    return vw_times_sign_of(vw_select(size >= 6, vw_splat(1), result), x);
}
