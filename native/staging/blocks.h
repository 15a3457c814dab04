// What quantized and float convolution share when they cut up their work: output channels into blocks, each the width
// of one tile; a window's taps into segments; and a job's pixels into tiles. Packing and the tiles both use it.
#pragma once

#include "base/compiler.h"
#include "bytemill_types.h"

typedef struct {
    int64_t first_input, first_output; // channels
    int64_t first_vector;              // how many vectors the earlier blocks have
    int channels, vectors;
} bm_block;

BM_INLINE int64_t bm_window_taps(const bm_window *window) {
    return window->kernel[0] * window->kernel[1] * window->kernel[2];
}

// A dense layer's weights follow its input in segments that are contiguous in memory: a kernel row if its taps are
// neighbours, else one tap. Returns the taps in one.
BM_INLINE int64_t bm_segment_taps(const bm_conv_shape *shape) {
    return shape->groups == 1 && shape->window.dilation[2] == 1 ? shape->window.kernel[2] : 1;
}

// Runs `tile(rows)` over all pixels, with `rows` a constant and the first in `pixel`. The last ones are shared out
// evenly, so that no tile has too few rows to hide the latency of its sums and the loading of its weights: at 6 full
// rows, 13 pixels go as 6, 3 and 4, not as 6, 6 and 1.
#define BM_FOR_EACH_TILE(pixels, full_rows, tile)                                                                      \
    do {                                                                                                               \
        const int64_t all = (pixels), rest = all % (full_rows);                                                        \
        const int64_t shared = all > (full_rows) && rest && 2 * rest < (full_rows) ? rest + (full_rows) : rest;        \
        int64_t pixel = 0;                                                                                             \
        for (; pixel < all - shared; pixel += (full_rows)) tile(full_rows);                                            \
        for (int64_t rows; pixel < all; pixel += rows) {                                                               \
            rows = all - pixel > (full_rows) ? shared / 2 : all - pixel;                                               \
            BM_WITH_CONSTANT(rows, (full_rows) - 1, tile);                                                             \
        }                                                                                                              \
    } while (0)
