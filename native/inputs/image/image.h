// Turns a decoded image into a network's input, before the network runs: it is resized across and then down, and each
// byte is looked up in a table of normalized values. All arithmetic is on integers, so every CPU gives the same bits.
// prepare.c provides the memory, and kernels.c does the work.
#pragma once

#include "bytemill.h"
#include "simd/isa.h"

enum { BM_MOST_LANES = 16 };

// The rectangle of the image that the taps read.
typedef struct {
    int64_t left, top, width, height;
} bm_image_area;

typedef struct {
    // `strip` has a vector for each column of the area. `narrow` has a row for each of the area's rows, and both its
    // height and its `pitch` are rounded up to whole vectors.
    void (*across)(const bm_image_job *job, bm_image_area area, uint32_t *strip, uint32_t *narrow, int64_t pitch);
    void (*down)(const bm_image_job *job, bm_image_area area, const uint32_t *narrow, int64_t pitch);
} bm_image_kernels;

BM_DECLARE_KERNELS(bm_image_kernels, bm_image);
