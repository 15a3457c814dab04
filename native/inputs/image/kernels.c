// A lane holds one pixel, so a vector filters several rows at once going across, and several columns going down.
#include "inputs/image/image.h"
#include "simd/simd.h"

_Static_assert(BM_MOST_LANES % LANES == 0, "the buffers are sized in whole vectors");

BM_INLINE vi to_byte(vi sum) {
    const vi value = sum >> BM_IMAGE_WEIGHT_BITS;
    return ((value & (value > 0)) | (value > 255)) & 255;
}

// The weighted sum of `count` vectors of pixels that lie `pitch` pixels apart.
BM_INLINE vi filter(const uint32_t *pixels, int64_t pitch, const int32_t *weights, int64_t count) {
    vi red = (vi){0} + (1 << (BM_IMAGE_WEIGHT_BITS - 1)), green = red, blue = red;
    for (int64_t tap = 0; tap < count; tap++) {
        const vi value = vi_load(pixels + tap * pitch);
        red += (value & 255) * weights[tap];
        green += (value >> 8 & 255) * weights[tap];
        blue += (value >> 16 & 255) * weights[tap];
    }
    return to_byte(red) | to_byte(green) << 8 | to_byte(blue) << 16;
}

static void across(const bm_image_job *job, bm_image_area area, uint32_t *strip, uint32_t *narrow, int64_t pitch) {
    enum { BLOCK = 128 }; // columns that are transposed together, to stay in the first-level cache
    const bm_image_taps taps = job->columns;
    const int64_t step = 4 * job->column_pitch;
    for (int64_t top = 0; top < area.height; top += LANES) {
        for (int64_t left = 0; left < area.width; left += BLOCK)
            for (int lane = 0; lane < LANES; lane++) {
                const int64_t y = area.top + bm_min(top + lane, area.height - 1),
                              end = bm_min(left + BLOCK, area.width);
                const uint8_t *row = job->pixels + 4 * (y * job->row_pitch + area.left * job->column_pitch);
                for (int64_t x = left; x < end; x++) memcpy(strip + x * LANES + lane, row + x * step, 4);
            }
        for (int64_t x = 0; x < taps.outputs; x++) {
            const uint32_t *first = strip + (taps.first[x] - area.left) * LANES;
            const vi column = filter(first, LANES, taps.weights + x * taps.count, taps.count);
            BM_UNROLLED (lane, LANES) narrow[(top + lane) * pitch + x] = column[lane];
        }
    }
}

static void down(const bm_image_job *job, bm_image_area area, const uint32_t *narrow, int64_t pitch) {
    const bm_image_taps taps = job->rows;
    const int64_t width = job->columns.outputs, step = job->column_step;
    for (int64_t y = 0; y < taps.outputs; y++)
        for (int64_t x = 0; x < width; x += LANES) {
            const uint32_t *first = narrow + (taps.first[y] - area.top) * pitch + x;
            uint8_t bytes[LANES][4];
            vi_store(bytes, filter(first, pitch, taps.weights + y * taps.count, taps.count));
            const int lanes = bm_min(LANES, width - x);
            for (int channel = 0; channel < job->channels; channel++) {
                float *to = job->output + channel * job->channel_step + y * job->row_step + x * step;
                const float *table = job->tables + 256 * channel;
                for (int lane = 0; lane < lanes; lane++) to[lane * step] = table[bytes[lane][channel]];
            }
        }
}

const bm_image_kernels BM_FOR_THIS_ISA(bm_image) = {across, down};
