// Plain C for any little-endian machine, and the definition of each vector operation: another instruction set's header
// must give the same results. The portable set has 16-byte vectors. Test builds also compile this header with the other
// sets' descriptors, to run their tiles on any CPU.
//
// A vector is made of 16-byte blocks. An operation marked "per block" moves nothing from one block to another.
#pragma once

#include "simd/types.h"

#include <math.h>
#include <stdbool.h>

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
    BM_UNROLLED (i, 2 * LANES) result[i] = bm_clamp((i % 8 < 4 ? a : b)[i / 8 * 4 + i % 4], INT16_MIN, INT16_MAX);
    return (vi)result;
}

// The same across the whole vector.
BM_INLINE vi vi_pack_i16_in_order(vi a, vi b) {
    vi16 result = {0};
    BM_UNROLLED (i, 2 * LANES) result[i] = bm_clamp((i < LANES ? a : b)[i % LANES], INT16_MIN, INT16_MAX);
    return (vi)result;
}

// Per block: a's int16 then b's, saturated to uint8.
BM_INLINE vi vi_pack_u8(vi a, vi b) {
    vu8 result = {0};
    BM_UNROLLED (i, VECTOR_BYTES) result[i] = bm_clamp(((vi16)(i % 16 < 8 ? a : b))[i / 16 * 8 + i % 8], 0, UINT8_MAX);
    return (vi)result;
}

// ---- Shuffles

// Where element i of a zip comes from, if a block has `count` elements.
BM_INLINE int zip_source(int i, int count, int half) { return i / count * count + count / 2 * half + i % count / 2; }

// Per block: the low (0) or high (1) half of a and of b, interleaved.
BM_INLINE vi vi_zip_u8(vi a, vi b, int half) {
    vu8 result = {0};
    BM_UNROLLED (i, VECTOR_BYTES) result[i] = ((vu8)(i % 2 ? b : a))[zip_source(i, 16, half)];
    return (vi)result;
}

BM_INLINE vi vi_zip_u16(vi a, vi b, int half) {
    vu16 result = {0};
    BM_UNROLLED (i, 2 * LANES) result[i] = ((vu16)(i % 2 ? b : a))[zip_source(i, 8, half)];
    return (vi)result;
}

BM_INLINE vi vi_zip_u32(vi a, vi b, int half) {
    vi result = {0};
    BM_UNROLLED (i, LANES) result[i] = (i % 2 ? b : a)[zip_source(i, 4, half)];
    return result;
}

// Per block: the bytes as a 4x4 matrix, transposed.
BM_INLINE vi vi_transpose_bytes(vi value) {
    vu8 result = {0};
    BM_UNROLLED (i, VECTOR_BYTES) result[i] = ((vu8)value)[i / 16 * 16 + i % 4 * 4 + i % 16 / 4];
    return (vi)result;
}

// Per block: byte i is value[sources[i]], for sources below 16.
BM_INLINE vi vi_shuffle_bytes(vi value, vi sources) {
    vu8 result = {0};
    BM_UNROLLED (i, VECTOR_BYTES) result[i] = ((vu8)value)[i / 16 * 16 + ((vu8)sources)[i]];
    return (vi)result;
}

// Each byte's entry in a table of 256 bytes.
BM_INLINE vi vi_look_up(const uint8_t *table, vi bytes) {
    uint8_t result[VECTOR_BYTES];
    BM_UNROLLED (i, VECTOR_BYTES) result[i] = table[((vu8)bytes)[i]];
    return vi_load_bytes(result, VECTOR_BYTES);
}

// Lane i is value[sources[i]], across the whole vector.
BM_INLINE vi vi_permute(vi value, vi sources) {
    vi result = {0};
    BM_UNROLLED (i, LANES) result[i] = value[sources[i]];
    return result;
}

// ---- Integer arithmetic

// Adds to each lane the products of the two int16 in a's lane with the two in b's. The sum wraps.
BM_INLINE vi vi_add_dot_words(vi sum, vi a, vi b) {
    vi low = ((vi)((vu)a << 16) >> 16) * ((vi)((vu)b << 16) >> 16);
    return (vi)((vu)sum + (vu)low + (vu)((a >> 16) * (b >> 16)));
}

// The even (0) or odd (1) bytes as int16.
BM_INLINE vi bytes_as_words(vi bytes, int odd, bool is_signed) {
    const vu16 high = odd ? (vu16)bytes : (vu16)bytes << 8;
    return is_signed ? (vi)((vi16)high >> 8) : (vi)(high >> 8);
}

// Adds to each lane the DOT_DEPTH products within it, exactly; the sum wraps. Depth 2 multiplies int16 by int16.
// Depth 4 multiplies uint8 inputs, or int8 ones if HAS_SIGNED_INPUTS, by int8 weights.
BM_INLINE vi vi_dot(vi sum, vi inputs, vi weights) {
    if (DOT_DEPTH == 2) return vi_add_dot_words(sum, inputs, weights);
    BM_UNROLLED (odd, 2)
        sum = vi_add_dot_words(sum, bytes_as_words(inputs, odd, HAS_SIGNED_INPUTS), bytes_as_words(weights, odd, true));
    return sum;
}

// Per block: lane 2i + j gains the products of the 8 int8 in half i of the inputs with the 8 in half j of the weights.
BM_INLINE vi vi_dot_matrices(vi sum, vi inputs, vi weights) {
    BM_UNROLLED (step, 2) {
        vi rows = {0}, columns = {0};
        BM_UNROLLED (i, LANES) rows[i] = inputs[(i & ~1) + step], columns[i] = weights[(i & ~3) + i % 2 * 2 + step];
        sum = vi_dot(sum, rows, columns);
    }
    return sum;
}

// A dot product of depth 2, whatever DOT_DEPTH is, with no sum to add to.
BM_INLINE vi vi_dot_words(vi a, vi b) { return vi_add_dot_words((vi){0}, a, b); }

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
// The product is exact in a double, but the sum may not be, and rounding twice can differ from rounding once. So an
// inexact sum is rounded to its odd neighbour, which can never look like a tie to the final rounding.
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
    vu halves = {0};
    BM_UNROLLED (i, LANES) halves[i] = stored[i];
    const vu magnitude = halves & 0x7fff;
    vu finite = (vu)((vf)(magnitude << 13) * 0x1p112f);
    return (vf)(finite | ((vu)(magnitude >= 0x7c00) & 0x7f800000) | (halves & 0x8000) << 16);
}

// ---- Byte masks, which only the sliding depthwise tile needs

#if HAS_BYTE_MASKS
typedef uint64_t vmask; // a bit for each byte

// Bytes [first, end).
BM_INLINE vmask vmask_of_bytes(int first, int end) {
    return end > first ? UINT64_MAX >> (64 - (end - first)) << first : 0;
}

// The bytes under the mask plus `addend`, and `other` elsewhere. Bytes outside the mask are not read.
BM_INLINE vi vi_load_adding_u8(const void *from, vmask mask, vi addend, vi other) {
    vu8 result = (vu8)other;
    BM_UNROLLED (i, VECTOR_BYTES)
        if (mask >> i & 1) result[i] = ((const uint8_t *)from)[i] + ((vu8)addend)[i];
    return (vi)result;
}
#endif
