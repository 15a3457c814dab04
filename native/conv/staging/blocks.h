// What quantized and float convolution share when they cut up their work: output channels into blocks, each the width
// of one tile, and a window's taps into segments. Packing and the tiles both use it.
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

// A server limits a request's time by limiting its work, so channels too few to fill a vector must count as more.
BM_INLINE double bm_conv_work(double products, double cycles) { return products > 4 * cycles ? products : 4 * cycles; }
