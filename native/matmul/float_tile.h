// The tile of a product whose two float operands are both data, as in attention. The right operand is first copied
// into a panel, [depth][TILE_WIDTH]. Each sum is one chain of FMAs in order of depth, so the tile never shows in the
// bits.
#pragma once

#include "matmul/matrices.h"
#include "simd/lanes.h"

enum {
    TILE_ROWS = 6,
    TILE_VECTORS = VECTOR_REGISTERS == 32 ? 4 : 2,
    TILE_WIDTH = TILE_VECTORS * LANES,
};

// sums += a b. Neighbours in a row of `a` are `a_step` apart.
BM_INLINE void add_products(vf sums[][TILE_VECTORS], bm_float_rows a, int64_t a_step, bm_float_rows b, int64_t depth,
                            int rows, int vectors) {
    const float *a_rows[TILE_ROWS];
    BM_UNROLLED (row, rows) a_rows[row] = a.first + row * a.pitch;
    for (int64_t k = 0, at = 0; k < depth; k++, at += a_step, b.first += b.pitch)
        BM_UNROLLED (row, rows)
            BM_UNROLLED (v, vectors)
                sums[row][v] = vf_fma(vf_splat(a_rows[row][at]), vf_load(b.first + v * LANES), sums[row][v]);
}

// Makes up to four rows of `length` into four columns of a panel, with zeros for those past `rows`. It writes as many
// rows of the panel as the next multiple of LANES.
BM_INLINE void transpose_four(bm_float_rows from, int rows, int64_t length, float *to) {
    for (int64_t i = 0; i < length; i += LANES) {
        vi x[4];
        BM_UNROLLED (row, 4)
            x[row] = row < rows ? (vi)vf_load_or(from.first + row * from.pitch, i, length, (vf){0}) : (vi){0};
        BM_UNROLLED (j, 4) {
            const vi four = vi_zip_u32(vi_zip_u32(x[0], x[2], j / 2), vi_zip_u32(x[1], x[3], j / 2), j % 2);
            vi_store_blocks(to + (i + j) * TILE_WIDTH, 4 * TILE_WIDTH * sizeof(float), four);
        }
    }
}

// The rows of the next tile. The last two share theirs evenly, so that neither has too few to keep the FMA units busy.
BM_INLINE int next_tile_rows(int64_t left) {
    return left >= 2 * TILE_ROWS || left == TILE_ROWS ? TILE_ROWS : left > TILE_ROWS ? (left + 1) / 2 : left;
}
