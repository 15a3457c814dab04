// Each lane is one channel of one pixel, and taps are added in order, so the width of a vector changes no result.
#include "ops/resize/resize.h"

#include "base/dtype.h"
#include "simd/simd.h"

BM_INLINE void pick_small(const uint8_t *from, const int64_t *sources, int64_t pixels, int bytes, uint8_t *to) {
    _Pragma("GCC unroll 4") for (int64_t i = 0; i < pixels; i++)
        memcpy(to + i * bytes, from + sources[i] * bytes, bytes);
}

static void pick(const uint8_t *from, const int64_t *sources, int64_t pixels, int64_t bytes, uint8_t *to) {
    if (bytes <= 8) {
#define PICK(n) pick_small(from, sources, pixels, n, to)
        BM_WITH_CONSTANT(bytes, 8, PICK);
        return;
    }
    for (int64_t i = 0; i < pixels; i++, to += bytes) {
        const uint8_t *pixel = from + sources[i] * bytes;
        if (bytes < VECTOR_BYTES) {
            vi_store_bytes(to, vi_load_bytes(pixel, bytes), bytes);
            continue;
        }
        for (int64_t at = 0; at < bytes - VECTOR_BYTES; at += VECTOR_BYTES) vi_store(to + at, vi_load(pixel + at));
        vi_store(to + bytes - VECTOR_BYTES, vi_load(pixel + bytes - VECTOR_BYTES));
    }
}

static void widen(const bm_resize_options *options, const void *from, int64_t count, float *to) {
    if (options->input_type == BM_F32) {
        memcpy(to, from, 4 * count);
        vf_store(to + count, (vf){0}); // leftover denormals would be slow to multiply
        return;
    }
    const int shift = bm_unsigned_shift(options->input_type), zero = options->input_zero + shift;
    const float factor = options->factor;
    for (int64_t at = 0; at < count; at += LANES) {
        const uint8_t *bytes = (const uint8_t *)from + at;
        const vi loaded = count - at >= LANES ? vi_load_bytes(bytes, LANES) : vi_load_bytes(bytes, count - at);
        vf_store(to + at, vf_from_vi((vi_widen_u8(loaded) ^ shift) - zero) * factor);
    }
}

BM_INLINE void columns_of(bm_resize_taps taps, int64_t count, const float *from, int64_t pixels, int64_t channels,
                          float *to) {
    for (int64_t i = 0; i < pixels; i++, to += channels) {
        const float *pixel = from + taps.first[i] * channels, *weights = taps.weights + i * count;
        const vf first_weight = vf_splat(weights[0]), second_weight = vf_splat(weights[count > 1]);
        for (int64_t at = 0; at < channels; at += LANES) {
            vf sum = first_weight * vf_load(pixel + at);
            if (count > 1) sum += second_weight * vf_load(pixel + channels + at);
            for (int64_t k = 2; k < count; k++) sum += weights[k] * vf_load(pixel + k * channels + at);
            vf_store(to + at, sum);
        }
    }
}

// The same sums for a plane, whose pixels would fill only one lane.
BM_INLINE void single_columns_of(bm_resize_taps taps, int64_t count, const float *from, int64_t pixels, float *to) {
    for (int64_t i = 0; i < pixels; i++) {
        const float *pixel = from + taps.first[i], *weights = taps.weights + i * count;
        float sum = weights[0] * pixel[0];
        _Pragma("GCC unroll 4") for (int64_t k = 1; k < count; k++) sum += weights[k] * pixel[k];
        to[i] = sum;
    }
}

static void blend_columns(const bm_resize_taps *taps, const float *from, int64_t pixels, int64_t channels, float *to) {
    if (taps->count == 2 && channels == 1)
        single_columns_of(*taps, 2, from, pixels, to);
    else if (channels == 1)
        single_columns_of(*taps, taps->count, from, pixels, to);
    else if (taps->count == 2)
        columns_of(*taps, 2, from, pixels, channels, to);
    else
        columns_of(*taps, taps->count, from, pixels, channels, to);
}

BM_INLINE void rows_of(const bm_resize_options *options, bool as_bytes, const float *const *rows, const float *weights,
                       int64_t taps, int64_t count, void *to) {
    const float *first = rows[0], *second = rows[taps > 1];
    const vf first_weight = vf_splat(weights[0]), second_weight = vf_splat(weights[taps > 1]);
    const int zero = options->output_zero, low = -bm_unsigned_shift(options->output_type);
    for (int64_t at = 0; at < count; at += LANES) {
        vf sum = first_weight * vf_load(first + at);
        if (taps > 1) sum += second_weight * vf_load(second + at);
        for (int64_t k = 2; k < taps; k++) sum += weights[k] * vf_load(rows[k] + at);
        const vi result = as_bytes ? vi_narrow_to_bytes(vi_quantize(sum, zero, low)) : (vi)sum;
        const int size = as_bytes ? 1 : 4;
        if (count - at >= LANES)
            vi_store_bytes((uint8_t *)to + at * size, result, LANES * size);
        else
            vi_store_bytes((uint8_t *)to + at * size, result, (count - at) * size);
    }
}

static void blend_rows(const bm_resize_options *options, const float *const *rows, const float *weights, int64_t taps,
                       int64_t count, void *to) {
    const bool as_bytes = options->output_type != BM_F32;
    if (taps != 2)
        rows_of(options, as_bytes, rows, weights, taps, count, to);
    else if (as_bytes)
        rows_of(options, true, rows, weights, 2, count, to);
    else
        rows_of(options, false, rows, weights, 2, count, to);
}

const bm_resize_kernels BM_FOR_THIS_ISA(bm_resize) = {pick, widen, blend_columns, blend_rows};
