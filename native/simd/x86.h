// The vector operations that AVX2 and AVX-512 have under one name. avx2.h and avx512.h have the others.
#pragma once

#define HAS_X86_VECTORS
#include "simd/types.h"

#include <immintrin.h>

#if VECTOR_BYTES == 64
#define X86(name) _mm512_##name
typedef __m512i xi;
#else
#define X86(name) _mm256_##name
typedef __m256i xi;
#endif

BM_INLINE vi vi_pack_i16(vi a, vi b) { return (vi)X86(packs_epi32)((xi)a, (xi)b); }
BM_INLINE vi vi_pack_u8(vi a, vi b) { return (vi)X86(packus_epi16)((xi)a, (xi)b); }

BM_INLINE vi vi_zip_u8(vi a, vi b, int half) {
    return (vi)(half ? X86(unpackhi_epi8)((xi)a, (xi)b) : X86(unpacklo_epi8)((xi)a, (xi)b));
}

BM_INLINE vi vi_zip_u16(vi a, vi b, int half) {
    return (vi)(half ? X86(unpackhi_epi16)((xi)a, (xi)b) : X86(unpacklo_epi16)((xi)a, (xi)b));
}

BM_INLINE vi vi_zip_u32(vi a, vi b, int half) {
    return (vi)(half ? X86(unpackhi_epi32)((xi)a, (xi)b) : X86(unpacklo_epi32)((xi)a, (xi)b));
}

BM_INLINE vi vi_shuffle_bytes(vi value, vi sources) { return (vi)X86(shuffle_epi8)((xi)value, (xi)sources); }

BM_INLINE vi vi_transpose_bytes(vi value) {
    vi sources = {0};
    BM_UNROLLED (lane, LANES) sources[lane] = 0x0c080400 + 0x01010101 * (lane % 4);
    return vi_shuffle_bytes(value, sources);
}

BM_INLINE vi vi_dot_words(vi a, vi b) { return (vi)X86(madd_epi16)((xi)a, (xi)b); }
BM_INLINE vi vi_pairs(vi inputs, vi weights) { return (vi)X86(maddubs_epi16)((xi)inputs, (xi)weights); }

#if DOT_DEPTH == 2
// The asm keeps GCC from regrouping the additions, or moving sums between registers, of which it has too few.
BM_INLINE vi vi_add_dot_words(vi sum, vi a, vi b) {
    __asm__("vpaddd %1, %0, %0" : "+v"(sum) : "v"(vi_dot_words(a, b)));
    return sum;
}

BM_INLINE vi vi_dot(vi sum, vi inputs, vi weights) { return vi_add_dot_words(sum, inputs, weights); }
#endif

BM_INLINE vi vi_add_saturating_i16(vi a, vi b) { return (vi)X86(adds_epi16)((xi)a, (xi)b); }
BM_INLINE vi vi_max_u8(vi a, vi b) { return (vi)X86(max_epu8)((xi)a, (xi)b); }
BM_INLINE vi vi_min_u8(vi a, vi b) { return (vi)X86(min_epu8)((xi)a, (xi)b); }

BM_INLINE vf vf_max(vf a, vf b) { return X86(max_ps)(a, b); }
BM_INLINE vf vf_min(vf a, vf b) { return X86(min_ps)(a, b); }
BM_INLINE vi vi_round(vf value) { return (vi)X86(cvtps_epi32)(value); }
BM_INLINE vf vf_fma(vf a, vf b, vf c) { return X86(fmadd_ps)(a, b, c); }
