// The kernel behind transposes, slices, joins and pads, which Python describes as strided pieces. It copies the last
// two axes of a piece, and copy_plan.c walks the others.
#pragma once

#include "bytemill.h"
#include "simd/isa.h"

typedef struct {
    // Copies `rows` of the piece's second-last axis, and all of its last.
    void (*rows)(const bm_copy_piece *piece, const uint8_t *from, uint8_t *to, int64_t rows);
} bm_copy_kernels;

BM_DECLARE_KERNELS(bm_copy_kernels, bm_copy_kernels);
