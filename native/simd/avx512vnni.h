// AVX-512 with VNNI's dot products of bytes and of words.
// Kernels get it through simd.h, and portable.h says what each must do.
#pragma once

#include "simd/avx512.h"

BM_INLINE vi vi_dot(vi sum, vi inputs, vi weights) {
    return (vi)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)inputs, (__m512i)weights);
}

BM_INLINE vi vi_add_dot_words(vi sum, vi a, vi b) {
    return (vi)_mm512_dpwssd_epi32((__m512i)sum, (__m512i)a, (__m512i)b);
}
