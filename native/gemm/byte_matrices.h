// The step of the int8 tiles on a CPU that multiplies matrices of bytes, which is twice as fast as its dot product.
//
// One instruction multiplies 8 bytes of two rows by 8 bytes of two columns, and adds the four results to one vector.
// So it takes two of step.h's steps at once, and during them a tile's sums lie in squares:
//
//   as rows      sums[0] = (a0 a1 a2 a3)    sums[1] = (b0 b1 b2 b3)
//   as squares   sums[0] = (a0 a1 b0 b1)    sums[1] = (a2 a3 b2 b3)
#pragma once

#include "base/compiler.h"

#include <string.h>

// Rewrites packed weights for that step, in place. Where two steps had a vector each of the same four columns, the
// first now has both steps of two columns, and the second of the other two. Two more calls undo it.
static inline void bm_zip_steps(uint8_t *weights, int64_t steps, int64_t step_bytes) {
    for (; steps > 0; steps -= 2, weights += 2 * step_bytes)
        for (int64_t at = 0; at < step_bytes; at += 16) {
            uint32_t given[2][4], zipped[2][4];
            BM_UNROLLED (step, 2) memcpy(given[step], weights + step * step_bytes + at, 16);
            BM_UNROLLED (i, 8) zipped[i / 4][i % 4] = given[i % 2][i / 2];
            BM_UNROLLED (step, 2) memcpy(weights + step * step_bytes + at, zipped[step], 16);
        }
}

#if HAS_BYTE_MATRICES
#include "gemm/step.h"

typedef uint64_t vu64 __attribute__((vector_size(VECTOR_BYTES)));

// Turns rows into squares, or `back`. A last row by itself is paired with a copy, whose sums nothing reads.
BM_INLINE void exchange_halves(vi sums[][MOST_TILE_VECTORS], int rows, int vectors, bool back) {
    BM_UNROLLED (pair, (rows + 1) / 2)
        BM_UNROLLED (v, vectors) {
            const vu64 a = (vu64)sums[2 * pair][v], b = (vu64)sums[2 * pair + (back || 2 * pair + 1 < rows)][v];
            sums[2 * pair][v] = (vi)(vu64){a[0], b[0]}, sums[2 * pair + 1][v] = (vi)(vu64){a[1], b[1]};
        }
}

BM_INLINE vi load_pair(const uint8_t *first, const uint8_t *second) {
    uint64_t a, b;
    memcpy(&a, first, sizeof a), memcpy(&b, second, sizeof b);
    return (vi)(vu64){a, b};
}

// Each of `pairs` has 8 bytes of one row, and then the same 8 of the next.
BM_INLINE void matrix_step(vi sums[][MOST_TILE_VECTORS], const vi pairs[], const uint8_t *weights, int rows,
                           int vectors) {
    BM_UNROLLED (half, 2)
        BM_UNROLLED (v, vectors) {
            const vi columns = vi_load(weights + (half * vectors + v) * VECTOR_BYTES);
            BM_UNROLLED (pair, (rows + 1) / 2)
                sums[2 * pair + half][v] = vi_dot_matrices(sums[2 * pair + half][v], pairs[pair], columns);
        }
}
#endif
