// The epilogue out of line: for the tiles at the end of a run, and for every output and residual type, both
// roundings, and values of any size.
#include "conv/int8/tile.h"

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

// One half of the 16-byte blocks of `a` and `b` taken in turn.
BM_INLINE vi zip_blocks(vi a, vi b, int half) {
    vi sources = {0}, from_b = {0};
    BM_UNROLLED (lane, LANES) {
        const int block = half * VECTOR_BLOCKS + lane / 4;
        sources[lane] = block / 2 * 4 + lane % 4;
        from_b[lane] = -(block % 2);
    }
    return vi_select(from_b, vi_permute(b, sources), vi_permute(a, sources));
}

// Undoes the order of a grouped or a depthwise tile's lanes. Zipping twice transposes four vectors.
BM_INLINE void put_in_channel_order(vi row[MOST_TILE_VECTORS], bm_lane_order order) {
    vi sums[MOST_TILE_VECTORS];
    BM_UNROLLED (v, MOST_TILE_VECTORS) {
        sums[v] = row[v];
        if (order == BM_BY_LANE) // which this makes BM_BY_BLOCK
            sums[v] = vi_zip_u32(vi_zip_u32(row[0], row[2], v / 2), vi_zip_u32(row[1], row[3], v / 2), v % 2);
    }
    BM_UNROLLED (v, MOST_TILE_VECTORS)
        row[v] = zip_blocks(zip_blocks(sums[0], sums[2], v / 2), zip_blocks(sums[1], sums[3], v / 2), v % 2);
}

// The job and the epilogue are copies, so that the compiler need not load their fields again after each store.
BM_INLINE void finish_values(bm_conv_job job, bm_epilogue epilogue, vi (*sums)[MOST_TILE_VECTORS], int rows,
                             bm_lane_order order, bm_places at) {
    const int element_bytes = bm_dtype_bytes(epilogue.output_type);
    for (int row = 0; row < rows; row++) {
        const int64_t first = place(&job, at, row, order);
        for (int vector = 0; vector * LANES < job.channels; vector++) {
            const int lanes = bm_min(LANES, job.channels - vector * LANES);
            const int64_t element = first + vector * LANES;
            const vi next = sums[row][vector];
            vi result = epilogue.integers_only
                            ? finish_integers(&job, &epilogue, next, vector)
                            : to_output_type(&epilogue, scale_and_add(&job, &epilogue, next, vector, lanes, element));
            if (lanes * element_bytes == VECTOR_BYTES)
                vi_store(job.output + element * element_bytes, result);
            else
                vi_store_bytes(job.output + element * element_bytes, result, lanes * element_bytes);
        }
    }
}

// Dynamically and partly quantized networks end every layer in int32 or float32, so those get loops free of branches.
static void finish_any_values(const bm_conv_job *job, vi (*sums)[MOST_TILE_VECTORS], int rows, bm_lane_order order,
                              bm_places at) {
    bm_epilogue known = *job->epilogue;
    if (known.integers_only && !known.wide_bias) {
        known.output_type = BM_I32, known.integers_only = true, known.wide_bias = false; // now as constants
        finish_values(*job, known, sums, rows, order, at);
    } else if (!known.integers_only && known.output_type == BM_F32 && !known.has_residual) {
        known.output_type = BM_F32, known.integers_only = known.has_residual = false;
        finish_values(*job, known, sums, rows, order, at);
    } else {
        finish_values(*job, known, sums, rows, order, at);
    }
}

void BM_FOR_THIS_ISA(bm_conv_finish)(const bm_conv_job *job, vi (*sums)[MOST_TILE_VECTORS], int rows, int vectors,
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
        EACH_ROW(MOST_TILE_VECTORS, BM_BY_LANE);
    else if (order == BM_BY_BLOCK)
        EACH_ROW(MOST_TILE_VECTORS, BM_BY_BLOCK);
    else
        BM_WITH_CONSTANT(vectors, MOST_TILE_VECTORS, EACH_DENSE_ROW);
}
