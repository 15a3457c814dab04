#include "ops/statistics/statistics.h"

#include "simd/simd.h"

enum { BLOCK_ROWS = 32, BLOCK_VECTORS = 4 };

// Squares of values far from zero would lose a small variance in float32. So a block is summed relative to its first
// row, and only the totals are shifted back, in float64.
BM_INLINE void add_block(const float *x, int rows, int64_t width, int vectors, int lanes, double *sums,
                         double *squares) {
    vf origins[BLOCK_VECTORS], firsts[BLOCK_VECTORS] = {0}, seconds[BLOCK_VECTORS] = {0};
    BM_UNROLLED (v, vectors) origins[v] = vf_load_lanes(x + v * LANES, lanes);
    for (int row = 1; row < rows; row++) {
        BM_UNROLLED (v, vectors) {
            const vf distance = vf_load_lanes(x + row * width + v * LANES, lanes) - origins[v];
            firsts[v] += distance, seconds[v] += distance * distance;
        }
    }
    BM_UNROLLED (v, vectors) {
        const vd origin = __builtin_convertvector(origins[v], vd), first = __builtin_convertvector(firsts[v], vd);
        const vd total = origin * (double)rows + first;
        vd sum, square;
        memcpy(&sum, sums + v * LANES, sizeof sum), memcpy(&square, squares + v * LANES, sizeof square);
        sum += total, square += __builtin_convertvector(seconds[v], vd) + origin * (total + first);
        memcpy(sums + v * LANES, &sum, sizeof sum), memcpy(squares + v * LANES, &square, sizeof square);
    }
}

static void add_moments(const float *x, int64_t rows, int64_t width, double *sums, double *squares) {
    for (; rows > 0; rows -= BLOCK_ROWS) {
#define BLOCK(vectors, lanes)                                                                                          \
    add_block(x + at, bm_min(rows, BLOCK_ROWS), width, vectors, lanes, sums + at, squares + at)
        int64_t at = 0;
        for (; at + BLOCK_VECTORS * LANES <= width; at += BLOCK_VECTORS * LANES) BLOCK(BLOCK_VECTORS, LANES);
        for (; at + LANES <= width; at += LANES) BLOCK(1, LANES);
        if (at < width) BLOCK(1, width - at);
        x += bm_min(rows, BLOCK_ROWS) * width;
    }
}

static void nearby_squares(const float *x, int64_t channels, int64_t before, int64_t after, float *padded, float *y) {
    for (int64_t at = 0; at < channels; at += LANES) {
        const vf values = vf_load_lanes(x + at, bm_min(LANES, channels - at));
        vf_store(padded + before + at, values * values);
    }
    for (int64_t at = 0; at < channels; at += LANES) {
        vf sum = vf_load(padded + at);
        for (int64_t k = 1; k <= before + after; k++) sum += vf_load(padded + at + k);
        vf_store_lanes(y + at, sum, bm_min(LANES, channels - at));
    }
}

const bm_statistics_kernels BM_FOR_THIS_ISA(bm_statistics) = {add_moments, nearby_squares};
