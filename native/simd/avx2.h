// The vector operations for AVX2 with FMA and F16C (x86-64-v3). Kernels get them through simd.h, and portable.h says
// what each must do.
#pragma once

#include "simd/x86.h"

// AVX2 has no byte masks, and its masked stores are slow on AMD, so part of a vector moves in powers of two.
BM_INLINE __m128i load_below_16(const uint8_t *from, int count) {
    uint64_t rest = 0;
    const uint8_t *end = from + count;
    if (count & 1) rest = *--end;
    if (count & 2) rest = rest << 16 | (uint16_t)_mm_cvtsi128_si32(_mm_loadu_si16(end -= 2));
    if (count & 4) rest = rest << 32 | (uint32_t)_mm_cvtsi128_si32(_mm_loadu_si32(end - 4));
    __m128i last = _mm_cvtsi64_si128(rest);
    return count & 8 ? _mm_unpacklo_epi64(_mm_loadu_si64(from), last) : last;
}

BM_INLINE vi vi_load_bytes(const void *from, int count) {
    if (count == 32) return (vi)_mm256_loadu_si256(from);
    if (count == 16) return (vi)_mm256_zextsi128_si256(_mm_loadu_si128(from));
    __m128i last = load_below_16((const uint8_t *)from + (count & 16), count & 15);
    return (vi)(count & 16 ? _mm256_set_m128i(last, _mm_loadu_si128(from)) : _mm256_zextsi128_si256(last));
}

BM_INLINE void vi_store_bytes(void *to, vi value, int count) {
    if (count == 32) {
        _mm256_storeu_si256(to, (__m256i)value);
        return;
    }
    uint8_t *next = to;
    __m128i rest = _mm256_castsi256_si128((__m256i)value);
    if (count & 16) {
        _mm_storeu_si128(to, rest);
        if (count == 16) return;
        rest = _mm256_extracti128_si256((__m256i)value, 1), next += 16;
    }
    if (count & 8) _mm_storeu_si64(next, rest), rest = _mm_srli_si128(rest, 8), next += 8;
    if (count & 4) _mm_storeu_si32(next, rest), rest = _mm_srli_si128(rest, 4), next += 4;
    if (count & 2) _mm_storeu_si16(next, rest), rest = _mm_srli_si128(rest, 2), next += 2;
    if (count & 1) *next = _mm_cvtsi128_si32(rest);
}

BM_INLINE vi vi_widen_u8(vi bytes) { return (vi)_mm256_cvtepu8_epi32(_mm256_castsi256_si128((__m256i)bytes)); }
BM_INLINE vi vi_widen_i8(vi bytes) { return (vi)_mm256_cvtepi8_epi32(_mm256_castsi256_si128((__m256i)bytes)); }
BM_INLINE vi vi_widen_u8_to_u16(vi bytes) { return (vi)_mm256_cvtepu8_epi16(_mm256_castsi256_si128((__m256i)bytes)); }
BM_INLINE vi vi_pack_i16_in_order(vi a, vi b) { return (vi)_mm256_permute4x64_epi64((__m256i)vi_pack_i16(a, b), 0xd8); }

// A shuffle looks up sixteen entries, so this takes sixteen turns. Adding 0x70, saturating, sets the top bit of every
// byte outside 0 to 15, and a shuffle gives zero for those. The byte 35 has become 3 on the third turn, and only then.
BM_INLINE vi vi_look_up(const uint8_t *table, vi bytes) {
    vi result = {0};
    BM_UNROLLED (part, 16) {
        __m256i entries = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)table + part));
        result |= (vi)_mm256_shuffle_epi8(entries, _mm256_adds_epu8((__m256i)bytes, _mm256_set1_epi8(0x70)));
        bytes = (vi)((vu8)bytes - 16);
        __asm__("" : "+x"(bytes), "+x"(result)); // or GCC keeps sixteen constants and spills
    }
    return result;
}

BM_INLINE vi vi_permute(vi value, vi sources) {
    return (vi)_mm256_permutevar8x32_epi32((__m256i)value, (__m256i)sources);
}
BM_INLINE vi vi_narrow_to_bytes(vi value) { return vi_permute(vi_transpose_bytes(value), (vi){0, 4}); }
BM_INLINE uint32_t vi_test(vi a, vi b) { return _mm256_movemask_ps((__m256)((a & b) == 0)) ^ 255; }
BM_INLINE vf vf_load_halves(const void *from) { return _mm256_cvtph_ps(_mm_loadu_si128(from)); }
