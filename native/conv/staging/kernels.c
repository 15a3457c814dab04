#include "conv/staging/stage.h"

#include "simd/simd.h"

BM_INLINE vi convert(vi source, bm_stage_conversion conversion, vi flip) {
    if (conversion == BM_STAGE_HALVES_AS_FLOATS) return (vi)vf_load_halves(&source);
    return conversion == BM_STAGE_BYTES_AS_WORDS ? vi_widen_u8_to_u16(source ^ flip) : source ^ flip;
}

BM_INLINE void copy(uint8_t *staged, const uint8_t *source, int64_t bytes, bm_stage_conversion conversion, vi flip) {
    const int growth = conversion == BM_STAGE_BYTES ? 1 : 2;
    int64_t done = 0;
    for (; done + VECTOR_BYTES * growth <= bytes; done += VECTOR_BYTES)
        vi_store(staged + done, convert(vi_load(source + done / growth), conversion, flip));
    for (; done < bytes; done += VECTOR_BYTES) {
        vi last = vi_load_bytes(source + done / growth, bm_min(bytes - done, VECTOR_BYTES) / growth);
        vi_store(staged + done, convert(last, conversion, flip));
    }
}

BM_INLINE void fill(uint8_t *staged, int64_t bytes, vi padding) {
    for (int64_t done = 0; done < bytes; done += VECTOR_BYTES) vi_store(staged + done, padding);
}

static void stage_line(const bm_stage_format *format, uint8_t *staged, int64_t before, const uint8_t *source,
                       int64_t bytes, int64_t after) {
    vi padding = vi_splat(format->padding), flip = vi_splat_u8(format->flip);
    fill(staged, before, padding);
    staged += before;
#define COPY(n) copy(staged, source, bytes, n - 1, flip)
    BM_WITH_CONSTANT(format->conversion + 1, BM_STAGE_HALVES_AS_FLOATS + 1, COPY);
    fill(staged + bytes, after, padding);
}

BM_INLINE void normalize(float *staged, const float *x, const float *scale, const float *shift, int64_t count, vf low,
                         vf high) {
#define NORMALIZED(load) vf_store(staged + at, vf_clamp(vf_fma(load(x), load(scale), load(shift)), low, high))
#define WHOLE(from) vf_load(from + at)
#define PARTIAL(from) vf_load_lanes(from + at, count - at)
    int64_t at = 0;
    for (; at + LANES <= count; at += LANES) NORMALIZED(WHOLE);
    if (at < count) NORMALIZED(PARTIAL);
}

// It goes pixel by pixel, so that what one range writes past its end is covered by the next.
BM_INLINE void join(uint8_t *staged, const bm_stage_sources *sources, int64_t first, int64_t count,
                    bm_stage_conversion conversion, vi flip, bool normalizes) {
    const bm_joined_input input = *sources->input;
    const void *const *tensors = sources->tensors;
    const int size = sources->element_bytes, growth = conversion == BM_STAGE_BYTES ? 1 : 2;
    const vf low = vf_splat(input.low), high = vf_splat(input.high);
    for (int64_t pixel = first; pixel < first + count; pixel++)
        for (int64_t index = 0, channel = 0; index < input.range_count; index++) {
            const bm_channel_range range = input.ranges[index];
            const uint8_t *source = (const uint8_t *)tensors[index] + (pixel * range.pitch + range.first) * size;
            if (normalizes)
                normalize((float *)staged, (const float *)source, (const float *)tensors[input.range_count] + channel,
                          (const float *)tensors[input.range_count + 1] + channel, range.count, low, high);
            else
                copy(staged, source, range.count * size * growth, conversion, flip);
            staged += range.count * size * growth, channel += range.count;
        }
}

static void stage_joined(const bm_stage_format *format, uint8_t *staged, const bm_stage_sources *sources, int64_t first,
                         int64_t count) {
    const vi flip = vi_splat_u8(format->flip);
    if (sources->input->normalizes)
        join(staged, sources, first, count, BM_STAGE_BYTES, flip, true);
    else if (format->conversion == BM_STAGE_BYTES)
        join(staged, sources, first, count, BM_STAGE_BYTES, flip, false);
    else
        join(staged, sources, first, count, format->conversion, flip, false);
}

const bm_stage_kernels BM_FOR_THIS_ISA(bm_stage) = {stage_line, stage_joined};
