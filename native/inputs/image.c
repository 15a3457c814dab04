// Turns a decoded image into a network's input, before the network runs: it is resized across and then down, and each
// byte is looked up in a table of normalized values. All arithmetic is on integers, so every CPU gives the same bits.
// A lane holds one pixel, so a vector filters several rows at once going across, and several columns going down.
#include "base/status.h"
#include "simd/isa.h"
#include "simd/simd.h"

#include <stdlib.h>

// The rectangle of the image that the taps read.
typedef struct {
    int64_t left, top, width, height;
} image_area;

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

// `strip` has a vector for each column of the area. `narrow` has a row for each of the area's rows, and both its height
// and its `pitch` are rounded up to whole vectors.
static void across(const bm_image_job *job, image_area area, uint32_t *strip, uint32_t *narrow, int64_t pitch) {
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

static void down(const bm_image_job *job, image_area area, const uint32_t *narrow, int64_t pitch) {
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

static int64_t span_of(const bm_image_taps *taps) {
    return taps->first[taps->outputs - 1] + taps->count - taps->first[0];
}

bm_status BM_FOR_THIS_ISA(bm_image)(const bm_image_job *job) {
    const image_area area = {job->columns.first[0], job->rows.first[0], span_of(&job->columns), span_of(&job->rows)};
    const int64_t pitch = bm_round_up(job->columns.outputs, LANES), strip_pixels = area.width * LANES;
    const size_t bytes = (strip_pixels + bm_round_up(area.height, LANES) * pitch) * sizeof(uint32_t);
    uint32_t *strip = aligned_alloc(VECTOR_BYTES, bytes);
    if (!strip) return bm_fail(BM_NO_MEMORY, "there is no memory for resizing the image");
    uint32_t *narrow = strip + strip_pixels;
    // The pass down reads each row's last vector whole.
    for (int64_t y = 0; y < area.height; y++) memset(narrow + (y + 1) * pitch - LANES, 0, VECTOR_BYTES);

    across(job, area, strip, narrow, pitch);
    down(job, area, narrow, pitch);
    free(strip);
    return BM_OK;
}

#if BM_ISA_NUMBER == 0 // every build has the portable set
BM_DECLARE_KERNELS(__typeof__(bm_image_portable), bm_image);
bm_status bm_prepare_image(bm_isa isa, const bm_image_job *job) { return BM_PICK_KERNELS(bm_image, isa)(job); }
#endif
