// AVX-512 with VNNI's dot product of bytes. portable.h defines each operation.
#pragma once

#define DOT_DEPTH 4
#include "simd/avx512.h"

BM_INLINE vi vi_dot(vi sum, vi inputs, vi weights) {
    return (vi)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)inputs, (__m512i)weights);
}

// An instruction set whose DOT_DEPTH is 4 also has these, for the sliding depthwise tile.
typedef __mmask64 vmask;

// Bytes [first, end).
BM_INLINE vmask vmask_of_bytes(int first, int end) { return first_bytes(end) & ~first_bytes(first); }

// The bytes under the mask plus `addend`, and `other` elsewhere. Bytes outside the mask are not read.
BM_INLINE vi vi_load_adding_u8(const void *from, vmask mask, vi addend, vi other) {
    // Intrinsics would take two instructions.
    __asm__("vpaddb %1, %2, %0%{%3%}" : "+v"(other) : "m"(*(const vi *)from), "v"(addend), "Yk"(mask));
    return other;
}
