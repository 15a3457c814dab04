// The epilogue out of line: for the tiles at the end of a run, and for every output and residual type, both
// roundings, and values of any size.
#include "kernels/conv_tile.h"

BM_INLINE vf load_residual(const uint8_t *from, bm_dtype type, int lanes) {
    vi stored = vi_load_bytes(from, lanes * bm_dtype_bytes(type));
    if (type == BM_F32) return (vf)stored;
    return vf_from_vi(type == BM_U8 ? vi_widen_u8(stored) : type == BM_I8 ? vi_widen_i8(stored) : stored);
}

BM_INLINE vf scale_and_add(const bm_conv_job *job, const bm_epilogue *epilogue, vi sums, int vector, int lanes,
                           int64_t at) {
    vf value = job->wide_bias ? add_wide_bias(job, sums, vector) : vf_from_vi(sums);
    value *= (vf)channel_values(job, BM_MULTIPLIER, vector);
    if (epilogue->has_float_bias) value += (vf)channel_values(job, BM_FLOAT_BIAS, vector);
    if (epilogue->has_residual) {
        const bm_dtype type = epilogue->residual_type;
        vf residual = load_residual(job->residual + at * bm_dtype_bytes(type), type, lanes);
        value = vf_clamp(value, vf_splat(epilogue->low_before_sum), vf_splat(epilogue->high_before_sum));
        value += (residual - (float)epilogue->residual_zero) * epilogue->residual_factor;
    }
    return vf_clamp(value, vf_splat(epilogue->low), vf_splat(epilogue->high));
}

BM_INLINE vi saturate(const vd *exact) {
    vi result = {0};
    for (int lane = 0; lane < LANES; lane++) {
        double value = (*exact)[lane] > INT32_MIN ? (*exact)[lane] : INT32_MIN;
        result[lane] = value < INT32_MAX ? value : INT32_MAX;
    }
    return result;
}

BM_INLINE vi finish_integers(const bm_conv_job *job, const bm_epilogue *epilogue, vi sums, int vector) {
    if (!epilogue->wide_bias) return sums + epilogue->output_zero;
    vd exact =
        __builtin_convertvector(sums, vd) + __builtin_convertvector(channel_values(job, BM_WIDE_BIAS, vector), vd);
    exact += epilogue->output_zero;
    return saturate(&exact);
}

BM_INLINE vi to_output_type(const bm_epilogue *epilogue, vf value) {
    if (epilogue->output_type == BM_F32) return (vi)value;
    if (epilogue->round_down) value = vf_floor(value);
    if (epilogue->output_type != BM_I32)
        return vi_narrow_to_bytes(vi_quantize(value, epilogue->output_zero, -bm_unsigned_shift(epilogue->output_type)));
    vd exact = __builtin_convertvector(vf_nearest(vf_select(value == value, value, (vf){0})), vd);
    exact += epilogue->output_zero;
    return saturate(&exact);
}

// Undoes the order of a grouped or a depthwise tile's lanes.
BM_INLINE void put_in_channel_order(vi row[TILE_VECTORS], bm_lane_order order) {
    vi sums[TILE_VECTORS];
    BM_UNROLLED (v, TILE_VECTORS) sums[v] = row[v];
    BM_UNROLLED (v, TILE_VECTORS) {
        vi lanes = sums[v];
        if (order == BM_BY_LANE) // transposing each block of the four vectors gives BM_BY_BLOCK
            lanes = vi_zip_u32(vi_zip_u32(sums[0], sums[2], v / 2), vi_zip_u32(sums[1], sums[3], v / 2), v % 2);
        BM_UNROLLED (block, VECTOR_BLOCKS)
            memcpy((uint8_t *)row + 64 * block + 16 * v, (uint8_t *)&lanes + 16 * block, 16);
    }
}

static void finish_any_values(const bm_conv_job *job, vi (*sums)[TILE_VECTORS], int rows, bm_lane_order order,
                              bm_places at) {
    const bm_epilogue epilogue = *job->epilogue; // a copy, which the stores below cannot be thought to change
    const int element_bytes = bm_dtype_bytes(epilogue.output_type);
    for (int vector = 0; vector * LANES < job->channels; vector++) {
        const int lanes = bm_min(LANES, job->channels - vector * LANES);
        for (int row = 0; row < rows; row++) {
            int64_t element = place(job, at, row, order) + vector * LANES;
            vi result = epilogue.integers_only
                            ? finish_integers(job, &epilogue, sums[row][vector], vector)
                            : to_output_type(&epilogue,
                                             scale_and_add(job, &epilogue, sums[row][vector], vector, lanes, element));
            vi_store_bytes(job->output + element * element_bytes, result, lanes * element_bytes);
        }
    }
}

void BM_FOR_THIS_ISA(bm_conv_finish)(const bm_conv_job *job, vi (*sums)[TILE_VECTORS], int rows, int vectors,
                                     bm_lane_order order, bm_places at) {
    if (!job->epilogue->in_registers) {
        for (int row = 0; order != BM_BY_VECTOR && row < rows; row++) put_in_channel_order(sums[row], order);
        finish_any_values(job, sums, rows, order, at);
        return;
    }
#define EACH_ROW(vectors, order)                                                                                       \
    for (int row = 0; row < rows; row++)                                                                               \
    finish_in_registers(job, sums + row, 1, vectors, order,                                                            \
                        (bm_places){place(job, at, row, order), (const int64_t[]){0}})
#define EACH_DENSE_ROW(vectors) EACH_ROW(vectors, BM_BY_VECTOR)
    if (order == BM_BY_LANE)
        EACH_ROW(TILE_VECTORS, BM_BY_LANE);
    else if (order == BM_BY_BLOCK)
        EACH_ROW(TILE_VECTORS, BM_BY_BLOCK);
    else
        BM_WITH_CONSTANT(vectors, TILE_VECTORS, EACH_DENSE_ROW);
}
