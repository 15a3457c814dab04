#include "recurrent/recurrent.h"
#include "simd/simd.h"

enum {
    PANEL_VECTORS = BM_RECURRENT_PANEL / LANES,
    MOST_ROWS = 6,
    TILE_VECTORS = VECTOR_REGISTERS / 8,
    ONE_ROW_VECTORS = PANEL_VECTORS < 8 ? PANEL_VECTORS : 8, // one row needs more columns to keep the FMA units busy
};

BM_INLINE void tile(const bm_recurrent_product *product, int64_t panel, int64_t first_row, int rows, int vectors) {
    const int64_t depth = product->depth, pitch = product->state_pitch;
    const float *states = product->states + first_row * pitch;
    for (int column = 0; column < BM_RECURRENT_PANEL; column += vectors * LANES) {
        const float *weights = product->weights + panel * depth * BM_RECURRENT_PANEL + column;
        vf sums[MOST_ROWS][8];
        BM_UNROLLED (row, rows)
            BM_UNROLLED (v, vectors) sums[row][v] = (vf){0};
        for (int64_t k = 0; k < depth; k++, weights += BM_RECURRENT_PANEL)
            BM_UNROLLED (row, rows)
                BM_UNROLLED (v, vectors)
                    sums[row][v] =
                        vf_fma(vf_splat(states[row * pitch + k]), vf_load(weights + v * LANES), sums[row][v]);
        float *to = product->sums + first_row * product->sum_pitch + panel * BM_RECURRENT_PANEL + column;
        BM_UNROLLED (row, rows)
            BM_UNROLLED (v, vectors) vf_store(to + row * product->sum_pitch + v * LANES, sums[row][v]);
    }
}

static void multiply(const bm_recurrent_product *product, int64_t first_panel, int64_t end_panel) {
    for (int64_t done = 0; done < end_panel - first_panel; done++) {
        const int64_t panel = product->backwards ? end_panel - 1 - done : first_panel + done;
        for (int64_t row = 0, rows; row < product->rows; row += rows) {
            const int64_t left = product->rows - row;
            rows = left <= MOST_ROWS ? left : bm_divide_up(left, bm_divide_up(left, MOST_ROWS));
#define TILE(n) tile(product, panel, row, n, n == 1 ? ONE_ROW_VECTORS : TILE_VECTORS)
            BM_WITH_CONSTANT(rows, MOST_ROWS, TILE);
        }
    }
}

const bm_recurrent_product_kernels BM_FOR_THIS_ISA(bm_recurrent_products) = {multiply};
