// What the tiles of quantized convolution share, besides the step of gemm/step.h: how sums start,
// and the epilogue that turns sums into output. Only kernels include this; job.h is what plans see of them.
#pragma once

#include "base/dtype.h"
#include "conv/int8/job.h"
#include "conv/staging/blocks.h"
#include "gemm/step.h"

enum { VECTOR_BLOCKS = VECTOR_BYTES / 16 };

// Where a tile's rows go, in output elements from the job's first.
typedef struct {
    int64_t first;
    const int64_t *offsets; // from `first`, for the dense tiles; the others' rows are the job's pitch apart
} bm_places;

BM_INLINE int64_t place(const bm_conv_job *job, bm_places at, int row, bm_lane_order order) {
    return at.first + (order == BM_BY_VECTOR ? at.offsets[row] : row * job->output_pitch);
}

// Any epilogue, for `rows` pixels of sums in memory.
void BM_FOR_THIS_ISA(bm_conv_finish)(const bm_conv_job *job, vi (*sums)[MOST_TILE_VECTORS], int rows, int vectors,
                                     bm_lane_order order, bm_places at);

BM_INLINE vi channel_values(const bm_conv_job *job, int array, int vector) {
    return vi_load(job->channel_arrays + array * job->slots + vector * LANES);
}

BM_INLINE void start_sums(const bm_conv_job *job, vi sums[][MOST_TILE_VECTORS], int rows, int vectors) {
    BM_UNROLLED (v, vectors) {
        vi start = vi_load(job->start + v * LANES);
        BM_UNROLLED (row, rows) sums[row][v] = start;
    }
}

// float(sum + bias), where that may not fit int32. Each is cut into its top 24 bits and its low 8. Both partial sums
// are exact as floats, so the one rounding is in the last addition.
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

BM_INLINE void add_residual(const bm_conv_job *job, vf values[][MOST_TILE_VECTORS], int rows, int vectors,
                            bm_lane_order order, bm_places at) {
    const bm_epilogue *epilogue = job->epilogue;
    if (epilogue->clamps_before_sum) {
        vf low = vf_splat(epilogue->low_before_sum), high = vf_splat(epilogue->high_before_sum);
        BM_UNROLLED (row, rows)
            BM_UNROLLED (v, vectors) values[row][v] = vf_clamp(values[row][v], low, high);
    }
    // The bits 0x4b000000 + n are the float 2^23 + n. So zipping each byte with 0x4b00 widens and converts it at once.
    const int shift = bm_unsigned_shift(epilogue->residual_type);
    const vf zero = vf_splat(0x1p23f + (epilogue->residual_zero + shift));
    const float factor = epilogue->residual_factor;
    BM_UNROLLED (row, rows) {
        vi bytes = vi_load_bytes(job->residual + place(job, at, row, order), job->channels) ^ vi_splat_u8(shift);
        bytes = reorder_bytes(bytes, order, true);
        BM_UNROLLED (v, vectors) {
            vf residual = (vf)vi_zip_u16(vi_zip_u8(bytes, (vi){0}, v / 2), vi_splat(0x4b004b00), v % 2);
            values[row][v] += (residual - zero) * factor;
        }
    }
}

// Lane i takes lane i + count.
BM_INLINE vi vi_shift_lanes(vi value, int count) {
    vi shifted = value;
    BM_UNROLLED (lane, LANES) shifted[lane] = value[(lane + count) % LANES];
    return shifted;
}

// `count` is a constant. With masks, memcpy avoids a masked store. Without, GCC would take it through the stack.
BM_INLINE void store_whole_row(uint8_t *to, vi bytes, int count) {
    HAS_BYTE_MASKS ? (void)memcpy(to, &bytes, count) : vi_store_bytes(to, bytes, count);
}

BM_INLINE void finish_in_registers(const bm_conv_job *job, vi sums[][MOST_TILE_VECTORS], int rows, int vectors,
                                   bm_lane_order order, bm_places at) {
    const bm_epilogue *epilogue = job->epilogue;
    vf values[MOST_TILE_ROWS][MOST_TILE_VECTORS];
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

    // Clamping gives the same result after rounding, so it waits until four vectors have become one of bytes. In a
    // narrow tile, those four come from several rows.
    const int together = vectors < 3 && rows % (4 / vectors) == 0 ? 4 / vectors : 1;
    const vi zero = vi_splat(epilogue->zero_words);
    vi bytes[MOST_TILE_ROWS];
    BM_UNROLLED (i, rows / together) {
        vi whole[MOST_TILE_VECTORS];
        BM_UNROLLED (v, MOST_TILE_VECTORS)
            whole[v] =
                v < together * vectors ? vi_round(values[i * together + v / vectors][v % vectors]) : whole[v - 1];
        vi first = vi_add_saturating_i16(vi_pack_i16(whole[0], whole[1]), zero);
        vi second = together * vectors > 2 ? vi_add_saturating_i16(vi_pack_i16(whole[2], whole[3]), zero) : first;
        bytes[i] = reorder_bytes(vi_pack_u8(first, second), order, false);
    }
    if (__builtin_expect(epilogue->adjusts_bytes, false)) {
        vi low = vi_splat(epilogue->low_bytes), high = vi_splat(epilogue->high_bytes),
           flip = vi_splat(epilogue->flip_bytes);
        BM_UNROLLED (i, rows / together) bytes[i] = vi_min_u8(vi_max_u8(bytes[i], low), high) ^ flip;
    }
    const bm_conv_job copy = *job; // the compiler must assume that byte stores change *job, but not a copy
    const int channels = copy.channels;
    const bool masks_always = rows == 1 && VECTOR_BYTES == 64; // one masked store costs less than the test
#define ROW_BYTES vi_shift_lanes(bytes[row / together], row % together * vectors * LANES / 4)
    if (together > 1 && copy.output_pitch == vectors * LANES && channels == vectors * LANES)
        BM_UNROLLED (i, rows / together) vi_store(copy.output + at.first + i * VECTOR_BYTES, bytes[i]);
    else if (!masks_always && vectors != 3 && channels == vectors * LANES)
        BM_UNROLLED (row, rows) store_whole_row(copy.output + place(&copy, at, row, order), ROW_BYTES, vectors * LANES);
    else
        BM_UNROLLED (row, rows) vi_store_bytes(copy.output + place(&copy, at, row, order), ROW_BYTES, channels);
}

// Turns a tile's sums into output. Only a kernel's `usual`, full-sized tile is worth an inlined copy of the epilogue.
BM_INLINE void finish_sums(const bm_conv_job *job, vi sums[][MOST_TILE_VECTORS], int rows, int vectors,
                           bm_lane_order order, bm_places at, bool usual) {
    if (usual && __builtin_expect(job->epilogue->in_registers, true)) {
        finish_in_registers(job, sums, rows, vectors, order, at);
        return;
    }
    vi spilled[MOST_TILE_ROWS][MOST_TILE_VECTORS];
    BM_UNROLLED (row, rows)
        BM_UNROLLED (v, vectors) spilled[row][v] = sums[row][v];
    BM_FOR_THIS_ISA(bm_conv_finish)(job, spilled, rows, vectors, order, at);
}
