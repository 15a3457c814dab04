// AVX-512 with VNNI's dot product of bytes.
// Kernels get it through simd.h, and portable.h says what vi_dot must do.
#pragma once

#include "simd/avx512.h"

BM_INLINE vi vi_dot(vi sum, vi inputs, vi weights) {
    return (vi)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)inputs, (__m512i)weights);
}
