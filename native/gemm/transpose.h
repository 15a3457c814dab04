// Moving elements between a matrix as it lies and the panels of its packed form.
#pragma once

#include "simd/lanes.h"

// Makes `rows` rows of 32-bit elements, at most four, into four columns, with zeros for the rest. Pitches are in bytes.
BM_INLINE void transpose_four(const uint8_t *from, int64_t from_pitch, int rows, int64_t length, uint8_t *to,
                              int64_t to_pitch) {
    int64_t at = 0;
    for (; at + LANES <= length; at += LANES) {
        vi x[4];
        BM_UNROLLED (row, 4) x[row] = row < rows ? vi_load(from + row * from_pitch + 4 * at) : (vi){0};
        BM_UNROLLED (j, 4) {
            const vi four = vi_zip_u32(vi_zip_u32(x[0], x[2], j / 2), vi_zip_u32(x[1], x[3], j / 2), j % 2);
            vi_store_blocks(to + (at + j) * to_pitch, 4 * to_pitch, four);
        }
    }
    for (; at < length; at++)
        BM_UNROLLED (row, 4)
            memcpy(to + at * to_pitch + 4 * row, row < rows ? from + row * from_pitch + 4 * at : (const uint8_t[4]){0},
                   4);
}

// Copies [rows][columns] elements of `size` bytes, one at a time. Strides are in bytes.
BM_INLINE void copy_elements(uint8_t *to, int64_t to_row, int64_t to_column, const uint8_t *from, int64_t from_row,
                             int64_t from_column, int64_t rows, int64_t columns, int size) {
    enum { TOGETHER = 32 }; // rows, so that a transposition stays within a few cache lines
    for (int64_t first = 0; first < rows; first += TOGETHER)
        for (int64_t column = 0; column < columns; column++)
            for (int64_t row = first; row < bm_min(rows, first + TOGETHER); row++)
                memcpy(to + row * to_row + column * to_column, from + row * from_row + column * from_column, size);
}
