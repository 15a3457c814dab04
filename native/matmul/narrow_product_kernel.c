#include "matmul/narrow_product.h"
#include "simd/lanes.h"

enum { SUMS = 16, VECTORS = SUMS / LANES, ROWS = 4 };

// One column of `rows` rows. Their sums do not wait for each other, and share the loads of the weights.
BM_INLINE void multiply_rows(const float *x, const float *weights, float bias, float *y, int rows, int64_t depth,
                             int64_t columns) {
    vf sums[ROWS][VECTORS] = {0};
    int64_t at = 0;
    for (; at + SUMS <= depth; at += SUMS)
        BM_UNROLLED (row, rows)
            BM_UNROLLED (v, VECTORS)
                sums[row][v] =
                    vf_fma(vf_load(x + row * depth + at + v * LANES), vf_load(weights + at + v * LANES), sums[row][v]);
    if (at < depth)
        BM_UNROLLED (v, VECTORS) {
            const vf zero = {0}, last = vf_load_or(weights, at + v * LANES, depth, zero);
            BM_UNROLLED (row, rows)
                sums[row][v] = vf_fma(vf_load_or(x + row * depth, at + v * LANES, depth, zero), last, sums[row][v]);
        }
    BM_UNROLLED (row, rows) y[row * columns] = vf_fold_sums(sums[row], SUMS)[0] + bias;
}

static void multiply(const float *x, const float *weights, const float *bias, float *y, int64_t rows, int64_t depth,
                     int64_t columns) {
    for (int64_t row = 0; row < rows; row += ROWS, x += ROWS * depth, y += ROWS * columns)
        for (int64_t column = 0; column < columns; column++) {
#define MULTIPLY(n) multiply_rows(x, weights + column * depth, bias[column], y + column, n, depth, columns)
            BM_WITH_CONSTANT(bm_min(ROWS, rows - row), ROWS, MULTIPLY);
        }
}

const bm_narrow_product_kernels BM_FOR_THIS_ISA(bm_narrow_product) = {multiply};
