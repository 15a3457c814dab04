// The vector operations for Advanced SIMD, which every 64-bit Arm CPU has. Kernels get them through simd.h, and
// portable.h says what each must do.
#pragma once

#define HAS_LANE_PRODUCTS
#define WIDENS_SLOWLY 1
#include "simd/types.h"

#include <arm_neon.h>

// There are no byte masks, so part of a vector moves in powers of two.
BM_INLINE vi vi_load_bytes(const void *from, int count) {
    if (count == 16) return (vi)vld1q_u8(from);
    const uint8_t *end = (const uint8_t *)from + count;
    uint64_t rest = 0, first = 0;
    BM_UNROLLED (power, 3)
        if (count & 1 << power) {
            uint32_t part = 0;
            memcpy(&part, end -= 1 << power, 1 << power);
            rest = rest << (8 << power) | part;
        }
    if (count & 8) memcpy(&first, from, 8);
    return (vi)(count & 8 ? (uint64x2_t){first, rest} : (uint64x2_t){rest, 0});
}

BM_INLINE void vi_store_bytes(void *to, vi value, int count) {
    if (count == 16) {
        vst1q_u8(to, (uint8x16_t)value);
        return;
    }
    uint8_t *next = to;
    uint64_t rest = ((uint64x2_t)value)[0];
    if (count & 8) vst1_u8(next, vget_low_u8((uint8x16_t)value)), rest = ((uint64x2_t)value)[1], next += 8;
    if (count & 4) memcpy(next, &(uint32_t){rest}, 4), rest >>= 32, next += 4;
    if (count & 2) memcpy(next, &(uint16_t){rest}, 2), rest >>= 16, next += 2;
    if (count & 1) *next = rest;
}

BM_INLINE vi vi_shuffle_bytes(vi value, vi sources) { return (vi)vqtbl1q_u8((uint8x16_t)value, (uint8x16_t)sources); }
BM_INLINE vi vi_permute(vi value, vi sources) { return vi_shuffle_bytes(value, sources * 0x04040404 + 0x03020100); }

BM_INLINE vi vi_transpose_bytes(vi value) {
    return vi_shuffle_bytes(value, (vi){0x0c080400, 0x0d090501, 0x0e0a0602, 0x0f0b0703});
}

// A source past 15 gives zero.
BM_INLINE vi vi_narrow_to_bytes(vi value) { return vi_shuffle_bytes(value, (vi){0x0c080400, -1, -1, -1}); }
BM_INLINE vi vi_widen_u8(vi bytes) { return vi_shuffle_bytes(bytes, (vi){0, 1, 2, 3} | ~255); }
BM_INLINE vi vi_widen_i8(vi bytes) { return vmovl_s16(vget_low_s16(vmovl_s8(vget_low_s8((int8x16_t)bytes)))); }
BM_INLINE vi vi_widen_u8_to_u16(vi bytes) { return (vi)vmovl_u8(vget_low_u8((uint8x16_t)bytes)); }
BM_INLINE vi vi_pack_i16(vi a, vi b) { return (vi)vqmovn_high_s32(vqmovn_s32(a), b); }
BM_INLINE vi vi_pack_i16_in_order(vi a, vi b) { return vi_pack_i16(a, b); }
BM_INLINE vi vi_pack_u8(vi a, vi b) { return (vi)vqmovun_high_s16(vqmovun_s16((vi16)a), (vi16)b); }

BM_INLINE vi vi_zip_u8(vi a, vi b, int half) {
    return (vi)(half ? vzip2q_u8((vu8)a, (vu8)b) : vzip1q_u8((vu8)a, (vu8)b));
}

BM_INLINE vi vi_zip_u16(vi a, vi b, int half) {
    return (vi)(half ? vzip2q_u16((vu16)a, (vu16)b) : vzip1q_u16((vu16)a, (vu16)b));
}

BM_INLINE vi vi_zip_u32(vi a, vi b, int half) { return half ? vzip2q_s32(a, b) : vzip1q_s32(a, b); }

// Each turn looks up 64 entries, and leaves the bytes that lie outside them as they were.
BM_INLINE vi vi_look_up(const uint8_t *table, vi bytes) {
    uint8x16_t result = vqtbl4q_u8(vld1q_u8_x4(table), (vu8)bytes);
    BM_UNROLLED (part, 3)
        result = vqtbx4q_u8(result, vld1q_u8_x4(table + 64 * (part + 1)), (vu8)bytes - (uint8_t)(64 * (part + 1)));
    return (vi)result;
}

BM_INLINE vi vi_dot_words(vi a, vi b) {
    return vpaddq_s32(vmull_s16(vget_low_s16((vi16)a), vget_low_s16((vi16)b)), vmull_high_s16((vi16)a, (vi16)b));
}

BM_INLINE vi vi_add_dot_words(vi sum, vi a, vi b) { return (vi)((vu)sum + (vu)vi_dot_words(a, b)); }
BM_INLINE vi vi_add_saturating_i16(vi a, vi b) { return (vi)vqaddq_s16((vi16)a, (vi16)b); }

BM_INLINE vi vi_pairs(vi inputs, vi weights) {
    const vi16 even = (vi16)((vu16)inputs & 255) * ((vi16)((vu16)weights << 8) >> 8);
    return (vi)vqaddq_s16(even, (vi16)((vu16)inputs >> 8) * ((vi16)weights >> 8));
}

BM_INLINE uint32_t vi_test(vi a, vi b) { return vaddvq_u32(vtstq_s32(a, b) & (vu){1, 2, 4, 8}); }
BM_INLINE vi vi_max_u8(vi a, vi b) { return (vi)vmaxq_u8((vu8)a, (vu8)b); }
BM_INLINE vi vi_min_u8(vi a, vi b) { return (vi)vminq_u8((vu8)a, (vu8)b); }

// Arm's own maximum and minimum treat NaN and the sign of zero differently.
BM_INLINE vf vf_max(vf a, vf b) { return vbslq_f32(vcgtq_f32(a, b), a, b); }
BM_INLINE vf vf_min(vf a, vf b) { return vbslq_f32(vcltq_f32(a, b), a, b); }
BM_INLINE vi vi_round(vf value) { return vcvtnq_s32_f32(value); }
BM_INLINE vf vf_fma(vf a, vf b, vf c) { return vfmaq_f32(c, a, b); }
BM_INLINE vf vf_load_halves(const void *from) { return vcvt_f32_f16((float16x4_t)vld1_u8(from)); }

// ---- Broadcasts, which simd.h defines. A load that fills every lane takes a turn of the vector pipes, so the value
// stays in the first lane, and the products name that lane. From intrinsics, GCC would make the broadcast after all.

BM_INLINE vi vi_broadcast(const void *from) {
    typedef int32_t any_four_bytes __attribute__((may_alias, aligned(1)));
    vi input;
    __asm__("ldr %s0, %1" : "=w"(input) : "m"(*(const any_four_bytes *)from));
    return input;
}

BM_INLINE vf vf_fma_broadcast(vi input, vf weights, vf sum) {
    __asm__("fmla %0.4s, %1.4s, %2.s[0]" : "+w"(sum) : "w"(weights), "w"(input));
    return sum;
}

// The first word of each lane, and then the second of each.
BM_INLINE vi vi_order_words(vi weights) {
    return vi_shuffle_bytes(weights, (vi){0x05040100, 0x0d0c0908, 0x07060302, 0x0f0e0b0a});
}

BM_INLINE vi vi_dot_broadcast_words(vi sum, vi input, vi ordered) {
    sum = vmlal_laneq_s16(sum, vget_low_s16((vi16)ordered), (vi16)input, 0);
    return vmlal_high_laneq_s16(sum, (vi16)ordered, (vi16)input, 1);
}

#if DOT_DEPTH == 2
BM_INLINE vi vi_dot(vi sum, vi inputs, vi weights) { return vi_add_dot_words(sum, inputs, weights); }
BM_INLINE vi vi_dot_broadcast(vi sum, vi input, vi weights) { return vi_dot_broadcast_words(sum, input, weights); }
#endif
