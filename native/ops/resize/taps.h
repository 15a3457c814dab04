// Which inputs each output position of a resized axis reads, and with what weights.
#pragma once

#include "bytemill.h"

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
