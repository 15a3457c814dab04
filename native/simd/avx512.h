// The vector operations for AVX-512 F, BW, DQ and VL (x86-64-v4). Kernels get them through simd.h, and portable.h says
// what each must do.
#pragma once

#include "simd/x86.h"

BM_INLINE __mmask64 first_bytes(int count) { return _bzhi_u64(UINT64_MAX, count); }
BM_INLINE vi vi_load_bytes(const void *from, int count) {
    return (vi)_mm512_maskz_loadu_epi8(first_bytes(count), from);
}
BM_INLINE void vi_store_bytes(void *to, vi value, int count) {
    _mm512_mask_storeu_epi8(to, first_bytes(count), (__m512i)value);
}

BM_INLINE vi vi_widen_u8(vi bytes) { return (vi)_mm512_cvtepu8_epi32(_mm512_castsi512_si128((__m512i)bytes)); }
BM_INLINE vi vi_widen_i8(vi bytes) { return (vi)_mm512_cvtepi8_epi32(_mm512_castsi512_si128((__m512i)bytes)); }
BM_INLINE vi vi_widen_u8_to_u16(vi bytes) { return (vi)_mm512_cvtepu8_epi16(_mm512_castsi512_si256((__m512i)bytes)); }
BM_INLINE vi vi_narrow_to_bytes(vi value) { return (vi)_mm512_zextsi128_si512(_mm512_cvtepi32_epi8((__m512i)value)); }
BM_INLINE vi vi_pack_i16_in_order(vi a, vi b) {
    return (vi)_mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7), (__m512i)vi_pack_i16(a, b));
}

// Each word's entry in a table of 128 words, by its low 7 bits.
BM_INLINE __m512i look_up_words(const uint8_t *table, __m512i words) {
    __m512i low = _mm512_permutex2var_epi16(_mm512_loadu_si512(table), words, _mm512_loadu_si512(table + 64));
    __m512i high = _mm512_permutex2var_epi16(_mm512_loadu_si512(table + 128), words, _mm512_loadu_si512(table + 192));
    return _mm512_mask_blend_epi16(_mm512_test_epi16_mask(words, _mm512_set1_epi16(64)), low, high);
}

// Permuting bytes needs VBMI, so fetch the pair of entries that holds each one, and choose by the lowest bit.
BM_INLINE vi vi_look_up(const uint8_t *table, vi bytes) {
    const __mmask64 odd_bytes = 0xaaaaaaaaaaaaaaaa;
    __m512i for_even = look_up_words(table, _mm512_srli_epi16((__m512i)bytes, 1));
    __m512i for_odd = look_up_words(table, _mm512_srli_epi16((__m512i)bytes, 9));
    __m512i first = _mm512_mask_blend_epi8(odd_bytes, for_even, _mm512_slli_epi16(for_odd, 8));
    __m512i second = _mm512_mask_blend_epi8(odd_bytes, _mm512_srli_epi16(for_even, 8), for_odd);
    return (vi)_mm512_mask_blend_epi8(_mm512_test_epi8_mask((__m512i)bytes, _mm512_set1_epi8(1)), first, second);
}

BM_INLINE vi vi_permute(vi value, vi sources) { return (vi)_mm512_permutexvar_epi32((__m512i)sources, (__m512i)value); }
BM_INLINE uint32_t vi_test(vi a, vi b) { return _mm512_test_epi32_mask((__m512i)a, (__m512i)b); }
BM_INLINE vf vf_load_halves(const void *from) { return _mm512_cvtph_ps(_mm256_loadu_si256(from)); }

typedef __mmask64 vmask;

BM_INLINE vmask vmask_of_bytes(int first, int end) { return first_bytes(end) & ~first_bytes(first); }

BM_INLINE vi vi_load_adding_u8(const void *from, vmask mask, vi addend, vi other) {
    // Intrinsics would take two instructions.
    __asm__("vpaddb %1, %2, %0%{%3%}" : "+v"(other) : "m"(*(const vi *)from), "v"(addend), "Yk"(mask));
    return other;
}
