// What the quantized tiles share: how sums start, how they finish, and how a run of pixels is cut into tiles.
#pragma once

#include "base/dtype.h"
#include "kernels/conv.h"
#include "simd/simd.h"

enum { TILE_VECTORS = 4, MAX_TILE_ROWS = 8, VECTOR_BLOCKS = VECTOR_BYTES / 16 };

// The general epilogue, for `rows` pixels of sums in channel order. `at` counts output elements.
void BM_FOR_THIS_ISA(bm_conv_finish)(const bm_conv_job *job, const vi (*sums)[TILE_VECTORS], int rows, int64_t at);

// Runs `tile(pixel, rows)` over all pixels: full tiles, then at most one each of 4, 2 and 1 rows.
#define FOR_EACH_TILE(pixels, full_rows, tile)                                                                         \
    do {                                                                                                               \
        int64_t pixel = 0;                                                                                             \
        for (; pixel + (full_rows) <= (pixels); pixel += (full_rows)) tile(pixel, full_rows);                          \
        if ((full_rows) > 4 && pixel + 4 <= (pixels)) tile(pixel, 4), pixel += 4;                                      \
        if ((full_rows) > 2 && pixel + 2 <= (pixels)) tile(pixel, 2), pixel += 2;                                      \
        if (pixel < (pixels)) tile(pixel, 1);                                                                          \
    } while (0)

BM_INLINE vi channel_values(const bm_conv_job *job, int array, int vector) {
    return vi_load(job->channel_arrays + array * job->slots + vector * LANES);
}

BM_INLINE void start_sums(const bm_conv_job *job, vi sums[][TILE_VECTORS], int rows, int vectors) {
    BM_UNROLLED (v, vectors) {
        vi start = vi_load(job->start + v * LANES);
        BM_UNROLLED (row, rows) sums[row][v] = start;
    }
}

// Broadcasts 4 bytes of each row's window against one row of the block's weights.
BM_INLINE void broadcast_step(vi sums[][TILE_VECTORS], const uint8_t *const windows[], int64_t offset,
                              const uint8_t *weights, int rows, int vectors) {
    vi weight[TILE_VECTORS];
    BM_UNROLLED (v, vectors) weight[v] = vi_load(weights + v * VECTOR_BYTES);
    BM_UNROLLED (row, rows) {
        vi input = vi_load_splat(windows[row] + offset);
        BM_UNROLLED (v, vectors) sums[row][v] = vi_dot(sums[row][v], input, weight[v]);
    }
}

// float(sums + wide bias), past int32. The high parts' sum and the low parts' are each exact, so it is rounded once.
BM_INLINE vf add_wide_bias(const bm_conv_job *job, vi sums, int vector) {
    const vi bias = channel_values(job, BM_WIDE_BIAS, vector);
    return vf_from_vi((sums >> 8) + (bias >> 8)) * 256.0f + vf_from_vi((sums & 255) + (bias & 255));
}

// Moves bytes from the order that packing four vectors leaves into channel order, or `back`.
BM_INLINE vi reorder_bytes(vi bytes, bm_lane_order order, bool back) {
    if (order == BM_BY_LANE) return vi_transpose_bytes(bytes);
    if (order == BM_BY_BLOCK || VECTOR_BLOCKS == 1) return bytes;
    vi sources = {0};
    BM_UNROLLED (i, LANES)
        sources[i] = back ? i % 4 * VECTOR_BLOCKS + i / 4 : i % VECTOR_BLOCKS * 4 + i / VECTOR_BLOCKS;
    return vi_permute(bytes, sources);
}

BM_INLINE void add_residual(const bm_conv_job *job, vf values[][TILE_VECTORS], int rows, int vectors,
                            bm_lane_order order, int64_t at) {
    const bm_epilogue *epilogue = job->epilogue;
    if (epilogue->clamps_before_sum) {
        vf low = vf_splat(epilogue->low_before_sum), high = vf_splat(epilogue->high_before_sum);
        BM_UNROLLED (row, rows)
            BM_UNROLLED (v, vectors) values[row][v] = vf_clamp(values[row][v], low, high);
    }
    // A byte under the top half of 2^23 is the float 2^23 + byte, so zipping converts it too.
    const int shift = bm_unsigned_shift(epilogue->residual_type);
    const vf zero = vf_splat(0x1p23f + (epilogue->residual_zero + shift));
    const float factor = epilogue->residual_factor;
    BM_UNROLLED (row, rows) {
        vi bytes = vi_load_bytes(job->residual + at + row * job->output_pitch, job->channels) ^ vi_splat_u8(shift);
        bytes = reorder_bytes(bytes, order, true);
        BM_UNROLLED (v, vectors) {
            vf residual = (vf)vi_zip_u16(vi_zip_u8(bytes, (vi){0}, v / 2), vi_splat(0x4b004b00), v % 2);
            values[row][v] += (residual - zero) * factor;
        }
    }
}

BM_INLINE void finish_in_registers(const bm_conv_job *job, vi sums[][TILE_VECTORS], int rows, int vectors,
                                   bm_lane_order order, int64_t at) {
    const bm_epilogue *epilogue = job->epilogue;
    vf values[MAX_TILE_ROWS][TILE_VECTORS];
    if (__builtin_expect(job->wide_bias, false))
        BM_UNROLLED (v, vectors)
            BM_UNROLLED (row, rows) values[row][v] = add_wide_bias(job, sums[row][v], v);
    else
        BM_UNROLLED (v, vectors)
            BM_UNROLLED (row, rows) values[row][v] = vf_from_vi(sums[row][v]);
    BM_UNROLLED (v, vectors) {
        vf multiplier = (vf)channel_values(job, BM_MULTIPLIER, v);
        BM_UNROLLED (row, rows) values[row][v] *= multiplier;
    }
    if (epilogue->has_float_bias)
        BM_UNROLLED (v, vectors) {
            vf bias = (vf)channel_values(job, BM_FLOAT_BIAS, v);
            BM_UNROLLED (row, rows) values[row][v] += bias;
        }
    if (epilogue->has_residual) add_residual(job, values, rows, vectors, order, at);

    // Rounding keeps the order of values, so the last clamp can wait until there are a quarter as many vectors.
    const vi zero = vi_splat(epilogue->zero_words);
    vi bytes[MAX_TILE_ROWS];
    BM_UNROLLED (row, rows) {
        vi whole[TILE_VECTORS];
        BM_UNROLLED (v, TILE_VECTORS) whole[v] = v < vectors ? vi_round(values[row][v]) : whole[v - 1];
        vi first = vi_add_saturating_i16(vi_pack_i16(whole[0], whole[1]), zero);
        vi second = vectors > 2 ? vi_add_saturating_i16(vi_pack_i16(whole[2], whole[3]), zero) : first;
        bytes[row] = reorder_bytes(vi_pack_u8(first, second), order, false);
    }
    if (epilogue->adjusts_bytes) {
        vi low = vi_splat(epilogue->low_bytes), high = vi_splat(epilogue->high_bytes),
           flip = vi_splat(epilogue->flip_bytes);
        BM_UNROLLED (row, rows) bytes[row] = vi_min_u8(vi_max_u8(bytes[row], low), high) ^ flip;
    }
    uint8_t *output = job->output + at;
    const int64_t pitch = job->output_pitch;
    const int channels = job->channels;
    if (vectors != 3 && channels == vectors * LANES)
        BM_UNROLLED (row, rows) memcpy(output + row * pitch, &bytes[row], vectors * LANES);
    else
        BM_UNROLLED (row, rows) vi_store_bytes(output + row * pitch, bytes[row], channels);
}

BM_INLINE void spill_in_channel_order(vi spilled[TILE_VECTORS], const vi sums[TILE_VECTORS], int vectors,
                                      bm_lane_order order) {
    BM_UNROLLED (v, vectors) {
        vi lanes = sums[v];
        if (order == BM_BY_LANE) // transposing each block of the four vectors gives BM_BY_BLOCK
            lanes = vi_zip_u32(vi_zip_u32(sums[0], sums[2], v / 2), vi_zip_u32(sums[1], sums[3], v / 2), v % 2);
        if (order == BM_BY_VECTOR)
            spilled[v] = lanes;
        else
            BM_UNROLLED (block, VECTOR_BLOCKS)
                memcpy((uint8_t *)spilled + 64 * block + 16 * v, (uint8_t *)&lanes + 16 * block, 16);
    }
}

// Turns a tile's sums into output. `at` counts output elements from the job's first.
BM_INLINE void finish_sums(const bm_conv_job *job, vi sums[][TILE_VECTORS], int rows, int vectors, bm_lane_order order,
                           int64_t at) {
    if (__builtin_expect(job->epilogue->in_registers, true)) {
        finish_in_registers(job, sums, rows, vectors, order, at);
        return;
    }
    vi spilled[MAX_TILE_ROWS][TILE_VECTORS];
    BM_UNROLLED (row, rows) spill_in_channel_order(spilled[row], sums[row], vectors, order);
    BM_FOR_THIS_ISA(bm_conv_finish)(job, spilled, rows, at);
}
