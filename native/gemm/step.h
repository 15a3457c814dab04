// The step of every tile that broadcasts its inputs: 4 bytes of each row, multiplied by one row of a panel and added to
// the sums. Those 4 bytes are a float, two 16-bit words or four bytes, and the `step_kind` says which.
#pragma once

#include "bytemill_types.h"
#include "simd/simd.h"

// simd/meson.build states each instruction set's TILE_ROWS and PANEL_VECTORS. A tile of few vectors has more rows.
enum { PANEL_WIDTH = PANEL_VECTORS * LANES, MOST_TILE_ROWS = BM_MOST_TILE_ROWS, MOST_TILE_VECTORS = 4 };

typedef enum {
    FLOATS,
    HALVES, // float inputs by float16 weights
    WORDS,
    DOT,      // the instruction set's own: bytes where it has their dot product, and otherwise words
    MATRICES, // two steps of bytes at once (byte_matrices.h)
    // The rest are for byte weights on x86 without VNNI.
    PAIRS,      // adds products in twos, and those into the 32-bit sums
    NEW_RUN,    // starts the 16-bit sums of a run of steps (conv/int8/dense/outliers.h)
    IN_RUN,     // adds to those
    EVEN_BYTES, // for an input that was widened to words: widens the even weights to match
    ODD_BYTES,  // and then the odd ones
} step_kind;

// A file's sums are all of one type. Cast from the other, GCC would keep two copies of each, and spill them.
#ifdef FLOAT_SUMS
typedef vf vsum;
#else
typedef vi vsum;
#endif

BM_INLINE vi word_ones(void) { return vi_splat(0x00010001); }

// The bytes of weights that one vector of sums takes in a step.
BM_INLINE int vector_weight_bytes(step_kind kind) { return kind == HALVES ? VECTOR_BYTES / 2 : VECTOR_BYTES; }

BM_INLINE vi load_weights(const uint8_t *weights, step_kind kind) {
    if (kind == HALVES) return (vi)vf_load_halves(weights);
    if (kind == FLOATS) return vi_load(weights);
    if (kind < EVEN_BYTES) return vi_load_once(weights);
    const vu16 bytes = (vu16)vi_load(weights);
    if (kind == EVEN_BYTES && VECTOR_BYTES == 64) return vi_pairs(word_ones(), (vi)bytes); // shifts have one port there
    return (vi)((vi16)(kind == EVEN_BYTES ? bytes << 8 : bytes) >> 8);
}

BM_INLINE vi add_products(vi sums, vi inputs, vi weights, step_kind kind) {
    if (kind == WORDS) return vi_dot_broadcast_words(sums, inputs, weights);
    if (kind == PAIRS) return vi_dot(sums, vi_pairs(inputs, weights), word_ones());
    if (kind == NEW_RUN) return vi_pairs(inputs, weights);
    if (kind == IN_RUN) return vi_add_i16(sums, vi_pairs(inputs, weights));
    return vi_dot_broadcast(sums, inputs, weights);
}

BM_INLINE void broadcast_step(vsum sums[][MOST_TILE_VECTORS], const uint8_t *const inputs[], int64_t offset,
                              const uint8_t *weights, int rows, int vectors, step_kind kind) {
    vi weight[MOST_TILE_VECTORS];
    BM_UNROLLED (v, vectors) weight[v] = load_weights(weights + v * vector_weight_bytes(kind), kind);
    if (kind == WORDS || (kind == DOT && DOT_DEPTH == 2))
        BM_UNROLLED (v, vectors) weight[v] = vi_order_words(weight[v]);
    BM_UNROLLED (row, rows) {
        const vi input = vi_broadcast(inputs[row] + offset);
#ifdef FLOAT_SUMS
        BM_UNROLLED (v, vectors) sums[row][v] = vf_fma_broadcast(input, (vf)weight[v], sums[row][v]);
#else
        if (HAS_BYTE_PAIRS && kind == WORDS && vectors == 2) {
            // With both multiplications ahead of their additions, Zen 3 takes 6% less time.
            vi products[2] = {vi_dot_words(input, weight[0]), vi_dot_words(input, weight[1])};
            vi_add_both(sums[row], products);
        } else
            BM_UNROLLED (v, vectors) sums[row][v] = add_products(sums[row][v], input, weight[v], kind);
#endif
    }
}

// Runs `tile(rows)` over all pixels, with `rows` a constant and the first in `pixel`. The last ones are shared out
// evenly, so that no tile has too few rows to hide the latency of its sums and the loading of its weights: at 6 full
// rows, 13 pixels go as 6, 3 and 4, not as 6, 6 and 1.
#define BM_FOR_EACH_TILE(pixels, full_rows, tile)                                                                      \
    do {                                                                                                               \
        const int64_t all = (pixels), rest = all % (full_rows);                                                        \
        const int64_t shared = all > (full_rows) && rest && 2 * rest < (full_rows) ? rest + (full_rows) : rest;        \
        int64_t pixel = 0;                                                                                             \
        for (; pixel < all - shared; pixel += (full_rows)) tile(full_rows);                                            \
        for (int64_t rows; pixel < all; pixel += rows) {                                                               \
            rows = all - pixel > (full_rows) ? shared / 2 : all - pixel;                                               \
            BM_WITH_CONSTANT(rows, (full_rows) - 1, tile);                                                             \
        }                                                                                                              \
    } while (0)
