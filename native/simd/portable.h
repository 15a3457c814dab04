// Plain C for any little-endian machine, and the definition of each operation.
// Wider vectors are made of 16-byte blocks; operations marked "per block" treat each block as this header does its one.
#pragma once

#include "simd/types.h"

#include <math.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Bytemill needs a little-endian machine"
#endif

// ---- Memory. Nothing past the bytes named is touched.

// The first `count` bytes, 0 to VECTOR_BYTES, then zeros.
BM_INLINE vi vi_load_bytes(const void *from, int count) {
    vi value = {0};
    memcpy(&value, from, count);
    return value;
}

BM_INLINE void vi_store_bytes(void *to, vi value, int count) { memcpy(to, &value, count); }

// ---- Changes of width

// The first LANES bytes, one a lane.
BM_INLINE vi vi_widen_u8(vi bytes) {
    vi result = {0};
    BM_UNROLLED (i, LANES) result[i] = ((vu8)bytes)[i];
    return result;
}

BM_INLINE vi vi_widen_i8(vi bytes) { return (vi_widen_u8(bytes) ^ 128) - 128; }

// The first half of the bytes, as 16-bit words.
BM_INLINE vi vi_widen_u8_to_u16(vi bytes) {
    vu16 result = {0};
    BM_UNROLLED (i, 2 * LANES) result[i] = ((vu8)bytes)[i];
    return (vi)result;
}

// Each lane's low byte, in the first LANES bytes.
BM_INLINE vi vi_narrow_to_bytes(vi value) {
    vu8 result = {0};
    BM_UNROLLED (i, LANES) result[i] = value[i];
    return (vi)result;
}

// Per block: a's lanes then b's, saturated to int16.
BM_INLINE vi vi_pack_i16(vi a, vi b) {
    vi16 result = {0};
    BM_UNROLLED (i, 8) result[i] = bm_clamp(i < 4 ? a[i % 4] : b[i % 4], INT16_MIN, INT16_MAX);
    return (vi)result;
}

// Per block: a's int16 then b's, saturated to uint8.
BM_INLINE vi vi_pack_u8(vi a, vi b) {
    vu8 result = {0};
    BM_UNROLLED (i, 16) result[i] = bm_clamp(((vi16)(i < 8 ? a : b))[i % 8], 0, UINT8_MAX);
    return (vi)result;
}

// ---- Shuffles

// Per block: the low (0) or high (1) half of a and of b, interleaved.
BM_INLINE vi vi_zip_u8(vi a, vi b, int half) {
    vu8 result = {0};
    BM_UNROLLED (i, 16) result[i] = ((vu8)(i % 2 ? b : a))[8 * half + i / 2];
    return (vi)result;
}

BM_INLINE vi vi_zip_u16(vi a, vi b, int half) {
    vu16 result = {0};
    BM_UNROLLED (i, 8) result[i] = ((vu16)(i % 2 ? b : a))[4 * half + i / 2];
    return (vi)result;
}

BM_INLINE vi vi_zip_u32(vi a, vi b, int half) {
    return (vi){a[2 * half], b[2 * half], a[2 * half + 1], b[2 * half + 1]};
}

// Per block: the bytes as a 4x4 matrix, transposed.
BM_INLINE vi vi_transpose_bytes(vi value) {
    vu8 result = {0};
    BM_UNROLLED (i, 16) result[i] = ((vu8)value)[i % 4 * 4 + i / 4];
    return (vi)result;
}

// Per block: byte i is value[sources[i]], for sources below 16.
BM_INLINE vi vi_shuffle_bytes(vi value, vi sources) {
    vu8 result = {0};
    BM_UNROLLED (i, 16) result[i] = ((vu8)value)[((vu8)sources)[i]];
    return (vi)result;
}

// Each byte's entry in a table of 256 bytes.
BM_INLINE vi vi_look_up(const uint8_t *table, vi bytes) {
    uint8_t result[16];
    BM_UNROLLED (i, 16) result[i] = table[((vu8)bytes)[i]];
    return vi_load_bytes(result, 16);
}

// Lane i is value[sources[i]], across the whole vector.
BM_INLINE vi vi_permute(vi value, vi sources) {
    vi result = {0};
    BM_UNROLLED (i, LANES) result[i] = value[sources[i]];
    return result;
}

// ---- Integer arithmetic

// Adds to each lane the DOT_DEPTH products within it, exactly; the sum wraps.
// Depth 2 multiplies int16 by int16. Depth 4 multiplies uint8 inputs by int8 weights.
BM_INLINE vi vi_dot(vi sum, vi inputs, vi weights) {
    vi low = ((vi)((vu)inputs << 16) >> 16) * ((vi)((vu)weights << 16) >> 16);
    return (vi)((vu)sum + (vu)low + (vu)((inputs >> 16) * (weights >> 16)));
}

// A dot product of depth 2, whatever DOT_DEPTH is, with no sum to add to.
BM_INLINE vi vi_dot_words(vi a, vi b) { return vi_dot((vi){0}, a, b); }

// The products of unsigned inputs and signed weights, each two neighbours added, saturating, in an int16.
BM_INLINE vi vi_pairs(vi inputs, vi weights) {
    vi16 pairs = {0};
    BM_UNROLLED (i, 2 * LANES)
        pairs[i] = bm_clamp(((vu8)inputs)[2 * i] * (int8_t)((vu8)weights)[2 * i] +
                                ((vu8)inputs)[2 * i + 1] * (int8_t)((vu8)weights)[2 * i + 1],
                            INT16_MIN, INT16_MAX);
    return (vi)pairs;
}

// Bit i is set if lane i of a and of b have a bit in common.
BM_INLINE uint32_t vi_test(vi a, vi b) {
    uint32_t bits = 0;
    BM_UNROLLED (i, LANES) bits |= ((a[i] & b[i]) != 0) << i;
    return bits;
}

BM_INLINE vi vi_add_saturating_i16(vi a, vi b) {
    vi16 result = {0};
    BM_UNROLLED (i, 2 * LANES) result[i] = bm_clamp(((vi16)a)[i] + ((vi16)b)[i], INT16_MIN, INT16_MAX);
    return (vi)result;
}

BM_INLINE vi vi_max_u8(vi a, vi b) { return b ^ ((a ^ b) & (vi)((vu8)a > (vu8)b)); }
BM_INLINE vi vi_min_u8(vi a, vi b) { return b ^ ((a ^ b) & (vi)((vu8)a < (vu8)b)); }

// ---- Float arithmetic

// a > b ? a : b, so b when either is NaN or both are zeros.
BM_INLINE vf vf_max(vf a, vf b) { return (vf)((vi)b ^ (((vi)a ^ (vi)b) & (a > b))); }
BM_INLINE vf vf_min(vf a, vf b) { return (vf)((vi)b ^ (((vi)a ^ (vi)b) & (a < b))); }

// To nearest, ties to even. The value must fit int32.
BM_INLINE vi vi_round(vf value) {
    vi result = {0};
    BM_UNROLLED (i, LANES) result[i] = lrintf(value[i]);
    return result;
}

#ifdef FP_FAST_FMAF
BM_INLINE float fused_multiply_add(float a, float b, float c) { return fmaf(a, b, c); }
#else
// The product is exact in a double. Rounding the sum to odd keeps what the final rounding needs to be the only one.
static inline float fused_multiply_add(float a, float b, float c) {
    double product = (double)a * b, sum = product + c;
    double from_c = sum - product, error = (product - (sum - from_c)) + (c - from_c);
    uint64_t bits;
    memcpy(&bits, &sum, sizeof bits);
    if (fabs(error) > 0) bits = (bits - ((error < 0) != (sum < 0))) | 1;
    memcpy(&sum, &bits, sizeof bits);
    return sum;
}
#endif

// a * b + c, rounded once.
static inline vf vf_fma(vf a, vf b, vf c) {
    for (int i = 0; i < LANES; i++) c[i] = fused_multiply_add(a[i], b[i], c[i]);
    return c;
}

// LANES float16 values.
BM_INLINE vf vf_load_halves(const void *from) {
    uint16_t stored[LANES];
    memcpy(stored, from, sizeof stored);
    vu halves = {stored[0], stored[1], stored[2], stored[3]}, magnitude = halves & 0x7fff;
    vu finite = (vu)((vf)(magnitude << 13) * 0x1p112f);
    return (vf)(finite | ((vu)(magnitude >= 0x7c00) & 0x7f800000) | (halves & 0x8000) << 16);
}
