#include "staging/stage.h"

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
    switch (format->conversion) {
    case BM_STAGE_BYTES:
        copy(staged, source, bytes, BM_STAGE_BYTES, flip);
        break;
    case BM_STAGE_BYTES_AS_WORDS:
        copy(staged, source, bytes, BM_STAGE_BYTES_AS_WORDS, flip);
        break;
    case BM_STAGE_HALVES_AS_FLOATS:
        copy(staged, source, bytes, BM_STAGE_HALVES_AS_FLOATS, flip);
        break;
    }
    fill(staged + bytes, after, padding);
}

const bm_stage_kernels BM_FOR_THIS_ISA(bm_stage) = {stage_line};
