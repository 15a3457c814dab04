// Operations across the lanes of a vector, for kernels that reduce a row to one number.
//
// A float sum must not depend on the vector's width. So element i of a row always goes to partial sum i % N, for an N
// that the operator fixes, and `vf_fold_sums` then adds the N partial sums in one fixed tree.
#pragma once

#include "simd/simd.h"

BM_INLINE vi vi_lane_numbers(void) {
    vi numbers = {0};
    BM_UNROLLED (lane, LANES) numbers[lane] = lane;
    return numbers;
}

// Lane i takes the value of lane i ^ distance. With a constant distance, this is one shuffle instruction.
BM_INLINE vf vf_swap_lanes(vf value, int distance) {
#ifdef __clang__
    vf swapped = value;
    BM_UNROLLED (lane, LANES) swapped[lane] = value[lane ^ distance];
    return swapped;
#else
    return __builtin_shuffle(value, vi_lane_numbers() ^ distance);
#endif
}

// The number of halvings that take `count`, a power of two, down to 1.
BM_INLINE int bm_log2(int count) { return __builtin_ctz(count); }

// The total of `count` partial sums, in every lane. Each round adds the upper half of the sums to the lower half.
BM_INLINE vf vf_fold_sums(vf *sums, int count) {
    BM_UNROLLED (round, bm_log2(count / LANES))
        BM_UNROLLED (i, count / LANES >> (round + 1)) sums[i] += sums[i + (count / LANES >> (round + 1))];
    vf total = sums[0];
    BM_UNROLLED (round, bm_log2(LANES)) total += vf_swap_lanes(total, LANES >> (round + 1));
    return total;
}

// The highest lane, in every lane.
BM_INLINE vf vf_highest(vf value) {
    BM_UNROLLED (round, bm_log2(LANES)) value = vf_max(value, vf_swap_lanes(value, 1 << round));
    return value;
}

// The vector that starts at x[at], in a row of `count` elements. Lanes past the row's end read as `fill`.
BM_INLINE vf vf_load_or(const float *x, int64_t at, int64_t count, vf fill) {
    if (count - at >= LANES) return vf_load(x + at);
    if (count <= at) return fill;
    return vf_select(vi_lane_numbers() < (int32_t)(count - at), vf_load_lanes(x + at, count - at), fill);
}

// Stores the lanes that lie within a row of `count` elements. `at` is below `count`.
BM_INLINE void vf_store_within(float *y, int64_t at, int64_t count, vf value) {
    if (count - at >= LANES)
        vf_store(y + at, value);
    else
        vf_store_lanes(y + at, value, count - at);
}

// Four vectors as one of bytes, each plus `offset` and saturated. Packing works within 16-byte blocks, which this
// sorts.
BM_INLINE vi vi_narrow_four(const vi values[4], uint16_t offset) {
    vi words[2] = {vi_pack_i16(values[0], values[1]), vi_pack_i16(values[2], values[3])};
    if (!__builtin_constant_p(offset) || offset)
        BM_UNROLLED (i, 2) words[i] = vi_add_saturating_i16(words[i], vi_splat(offset * 0x00010001));
    const vi lane = vi_lane_numbers();
    return vi_permute(vi_pack_u8(words[0], words[1]), lane % (LANES / 4) * 4 + lane / (LANES / 4));
}

// Stores the vector's 16-byte blocks `pitch` bytes apart.
BM_INLINE void vi_store_blocks(void *to, int64_t pitch, vi value) {
    typedef int32_t block __attribute__((vector_size(16)));
    BM_UNROLLED (i, LANES / 4) {
        const block part = {value[4 * i], value[4 * i + 1], value[4 * i + 2], value[4 * i + 3]};
        memcpy((uint8_t *)to + i * pitch, &part, sizeof part);
    }
}
