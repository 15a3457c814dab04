// The same as neondot.h, with the product of matrices of bytes, as on Graviton 3 and 4 and Apple M2.
// Kernels get it through simd.h, and portable.h says what each must do.
#pragma once

#include "simd/neondot.h"

// From the intrinsic, GCC would reorder a tile's products and move its sums between registers.
BM_INLINE vi vi_dot_matrices(vi sum, vi inputs, vi weights) {
    __asm__ volatile("smmla %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(inputs), "w"(weights));
    return sum;
}
