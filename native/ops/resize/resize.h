// Resizing along two axes, called rows and columns. taps.c works out which inputs each output position reads, and with
// what weights. plan.c then resizes each input row that is needed along its columns, once, and blends those rows.
#pragma once

#include "bytemill.h"
#include "simd/isa.h"

// Output position i of an axis is the sum, over k below `count`, of weights[i * count + k] * input[first[i] + k].
typedef struct {
    int64_t count;
    int64_t *first;
    float *weights;
    bool *outside; // the position lies outside the input, and takes the fill value
} bm_resize_taps;

int64_t bm_resize_tap_count(const bm_resize_options *options, const bm_resize_axis *axis);

// Fills the arrays of `taps`. Whatever `region` holds, every tap lies within the input.
void bm_resize_find_taps(const bm_resize_options *options, const bm_resize_axis *axis, const float *region,
                         const bm_resize_taps *taps);

// Rows in scratch are followed by this much room, so that kernels can move whole vectors whatever a pixel's size.
enum { BM_RESIZE_SLACK_FLOATS = 16 };

typedef struct {
    // Pixel i of `to` is pixel sources[i] of `from`.
    void (*pick)(const uint8_t *from, const int64_t *sources, int64_t pixels, int64_t pixel_bytes, uint8_t *to);
    // Input elements as floats, in units of the output's scale. Writes into the slack.
    void (*widen)(const bm_resize_options *options, const void *from, int64_t count, float *to);
    // Unless `channels` fills whole vectors, reads and writes into the slack.
    void (*blend_columns)(const bm_resize_taps *taps, const float *from, int64_t pixels, int64_t channels, float *to);
    // Stores `count` elements in the output's type. Reads into the slack.
    void (*blend_rows)(const bm_resize_options *options, const float *const *rows, const float *weights, int64_t taps,
                       int64_t count, void *to);
} bm_resize_kernels;

BM_DECLARE_KERNELS(bm_resize_kernels, bm_resize);
