// AVX2 with VNNI's dot products of bytes and of words, as on Intel's desktop and E-core chips.
// Kernels get it through simd.h, and portable.h says what each must do.
#pragma once

#include "simd/avx2.h"

BM_INLINE vi vi_dot(vi sum, vi inputs, vi weights) {
    return (vi)_mm256_dpbusd_avx_epi32((__m256i)sum, (__m256i)inputs, (__m256i)weights);
}

BM_INLINE vi vi_add_dot_words(vi sum, vi a, vi b) {
    return (vi)_mm256_dpwssd_avx_epi32((__m256i)sum, (__m256i)a, (__m256i)b);
}
