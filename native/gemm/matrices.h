// Finding the matrices that lie within a tensor, for the steps that read or write them in place.
#pragma once

#include "bytemill.h"

// Rows of floats, `pitch` elements apart.
typedef struct {
    const float *first;
    int64_t pitch;
} bm_float_rows;

// Where matrix number `index` starts, in elements.
static inline int64_t bm_matrix_start(const bm_matrices *matrices, int64_t index) {
    int64_t start = matrices->offset;
    for (int axis = matrices->rank - 1; axis > 0; index /= matrices->counts[axis--])
        start += index % matrices->counts[axis] * matrices->strides[axis];
    return matrices->rank ? start + index * matrices->strides[0] : start;
}

static inline bm_float_rows bm_matrix_rows(const float *tensor, const bm_matrices *matrices, int64_t index,
                                           int64_t first_row) {
    return (bm_float_rows){tensor + bm_matrix_start(matrices, index) + first_row * matrices->row_stride,
                           matrices->row_stride};
}
