// The vectors that kernels are written in; every kernel includes this, and plain code never does.
// C's operators work on them lane by lane, and a comparison gives a `vi` of
// all-ones or zero lanes. portable.h defines each further operation in plain C; the other headers give the same names
// to instructions. This header adds what is the same everywhere.
#pragma once

#include "base/compiler.h"

#include <stdbool.h>
#include <string.h>

#define BM_QUOTE_(text) #text
#define BM_QUOTE(text) BM_QUOTE_(text)
#define BM_SIMD_HEADER(isa) BM_QUOTE(isa.h)
#ifdef BM_EMULATED // a test build, which runs this set's tiles on any CPU
#include "simd/portable.h"
#else
#include BM_SIMD_HEADER(BM_ISA)
#endif

BM_INLINE vi vi_splat(int32_t value) { return (vi){0} + value; }
BM_INLINE vi vi_splat_u8(uint8_t value) { return (vi)((vu8){0} + value); }
BM_INLINE vf vf_splat(float value) { return value - (vf){0}; } // adding would lose the sign of -0

BM_INLINE vi vi_load(const void *from) {
    vi value;
    memcpy(&value, from, sizeof value);
    return value;
}

// For a value that is used twice: GCC would load it again for each use, which costs double across a cache line.
BM_INLINE vi vi_load_once(const void *from) {
    vi value = vi_load(from);
#ifdef HAS_X86_VECTORS
    __asm__("" : "+v"(value));
#endif
    return value;
}

// Adds 16-bit words, wrapping. Written in C, it would cost a loop one register move for each sum.
BM_INLINE vi vi_add_i16(vi sums, vi addend) {
#ifdef HAS_X86_VECTORS
    __asm__("vpaddw %1, %0, %0" : "+v"(sums) : "v"(addend));
    return sums;
#else
    return (vi)((vu16)sums + (vu16)addend);
#endif
}

// Adds two vectors to two sums, wrapping. Both addends are computed before either addition is made.
BM_INLINE void vi_add_both(vi sums[2], const vi addends[2]) {
#ifdef HAS_X86_VECTORS
    __asm__("vpaddd %2, %0, %0\n\tvpaddd %3, %1, %1"
            : "+&v"(sums[0]), "+v"(sums[1])
            : "v"(addends[0]), "v"(addends[1]));
#else
    BM_UNROLLED (i, 2) sums[i] = (vi)((vu)sums[i] + (vu)addends[i]);
#endif
}

// Four bytes at any address, in every lane.
BM_INLINE vi vi_load_splat(const void *from) {
    int32_t value;
    memcpy(&value, from, sizeof value);
    return vi_splat(value);
}

#ifndef WIDENS_SLOWLY
#define WIDENS_SLOWLY 0 // whether vf_load_halves takes longer than an FMA
#endif

// A broadcast is four bytes from any address, which the three products below use in every lane. Only its first lane
// need hold them. Weights that are words go through vi_order_words first, which a tile does once for all its rows.
#ifndef HAS_LANE_PRODUCTS
BM_INLINE vi vi_broadcast(const void *from) { return vi_load_splat(from); }
BM_INLINE vi vi_order_words(vi weights) { return weights; }
BM_INLINE vi vi_dot_broadcast_words(vi sum, vi input, vi ordered) { return vi_add_dot_words(sum, input, ordered); }
BM_INLINE vi vi_dot_broadcast(vi sum, vi input, vi weights) { return vi_dot(sum, input, weights); }
BM_INLINE vf vf_fma_broadcast(vi input, vf weights, vf sum) { return vf_fma((vf)input, weights, sum); }
#endif

BM_INLINE void vi_store(void *to, vi value) { memcpy(to, &value, sizeof value); }
BM_INLINE vf vf_load(const void *from) { return (vf)vi_load(from); }
BM_INLINE void vf_store(void *to, vf value) { vi_store(to, (vi)value); }
BM_INLINE vf vf_load_lanes(const void *from, int lanes) { return (vf)vi_load_bytes(from, 4 * lanes); }
BM_INLINE void vf_store_lanes(void *to, vf value, int lanes) { vi_store_bytes(to, (vi)value, 4 * lanes); }

// The first half of the bytes as words, each four in the order 0, 2, 1, 3.
BM_INLINE vi vi_widen_even_first(vi bytes) {
    vi sources = {0};
    BM_UNROLLED (lane, LANES) sources[lane] = 0x03010200 + 0x04040404 * (lane % 4);
    return vi_widen_u8_to_u16(vi_shuffle_bytes(bytes, sources));
}

BM_INLINE vf vf_from_vi(vi value) { return __builtin_convertvector(value, vf); }
BM_INLINE vf vf_magnitude(vf x) { return (vf)((vi)x & INT32_MAX); }
BM_INLINE vi vi_select(vi mask, vi yes, vi no) { return (mask & yes) | (~mask & no); }
BM_INLINE vf vf_select(vi mask, vf yes, vf no) { return (vf)vi_select(mask, (vi)yes, (vi)no); }

// Keeps a NaN, and the sign of a zero that is in range.
BM_INLINE vf vf_clamp(vf value, vf low, vf high) { return vf_min(high, vf_max(low, value)); }

// Keeps a NaN in either, unlike vf_max and vf_min.
BM_INLINE vf vf_maximum(vf a, vf b) { return vf_select(b != b, b, vf_max(b, a)); }
BM_INLINE vf vf_minimum(vf a, vf b) { return vf_select(b != b, b, vf_min(b, a)); }

// To the nearest whole number, ties to even, at any magnitude.
BM_INLINE vf vf_nearest(vf value) {
    vf shift = (vf)(((vi)value & INT32_MIN) | (vi)vf_splat(0x1p23f));
    return vf_select((vf)((vi)value & INT32_MAX) < 0x1p23f, value + shift - shift, value);
}

BM_INLINE vf vf_floor(vf value) {
    vf nearest = vf_nearest(value);
    return vf_select(nearest > value, nearest - 1.0f, nearest);
}

// saturate(round(value) + zero_point) for a byte type of range [low, low + 255]. NaN gives the zero point.
BM_INLINE vi vi_quantize(vf value, int zero_point, int low) {
    vf number = (vf)((vi)value & (value == value));
    return vi_round(vf_clamp(number, vf_splat(low - zero_point), vf_splat(low + 255 - zero_point))) + zero_point;
}
