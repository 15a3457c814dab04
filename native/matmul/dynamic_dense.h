// The int8 product of an encoder: float rows in, float rows out, with each row quantized on its own as it arrives.
//
// dynamic_dense_pack.c lays the weights out once. For each run, dynamic_dense.c cuts the rows into bands, has
// quantize_rows.c turn a band into bytes, and passes those bytes to the tiles in dynamic_dense_tile.c.
//
// The packed weights are a bm_dense_layout, then one panel for each tile's width of outputs:
//
//   float   scale[width], bias[width]
//   int32   weight_sum[width]
//   int8    weights[padded depth / 4][width][4]
//
// Last comes an int32 zero point for each output, which ONNX files with uint8 weights have.
//
// Without VNNI, `vpmaddubsw` multiplies bytes and adds neighbours into 16 bits, and it takes a second multiplication to
// widen those sums. The tile shares that second one among a group of four steps. A 16-bit sum then holds 8 products,
// and stays exact if two things hold:
//
//   - No two neighbouring weights add up to more than 128, so that `vpmaddubsw` itself cannot saturate.
//   - The sum of (input - 128) * weight fits 16 bits. By the Cauchy-Schwarz inequality it does if the lengths of the
//   two
//     8-element vectors multiply to at most 32767. The sum of input * weight may wrap on the way, which does no harm.
//
// For example, if the longest 8 weights have length 140, then inputs up to length 234 are safe. Quantizing marks each
// group of a row whose inputs are longer, and the tile widens that group after every step. So the values decide a
// product's time, and never its result.
#pragma once

#include "base/compiler.h"
#include "base/packed.h"
#include "simd/isa.h"

enum {
    BM_DENSE_GROUP = 16,    // inputs in a group of four steps
    BM_DENSE_ROW_UNIT = 64, // a quantized row is padded to a multiple of this, the widest vector
    BM_DENSE_TILE_ROWS = 6,
};

typedef struct {
    bm_packed_header header;
    bm_dynamic_dense_options options;
    bool pairs_fit;      // whether `vpmaddubsw` cannot saturate on these weights
    int32_t safe_square; // the greatest squared length of 8 centred inputs whose 16-bit sum cannot overflow
    bool has_zero_points;
    int64_t groups, panel_width, panels, panel_bytes, panels_at, zero_points_at;
} bm_dense_layout;

// The quantized rows of one tile. Row r stands for scales[r] * (its bytes - zero_points[r]). The rows alternate group
// by group, so that a tile reads one stream at constant offsets.
typedef struct {
    float scales[BM_DENSE_TILE_ROWS];
    int32_t zero_points[BM_DENSE_TILE_ROWS];
    int32_t sums[BM_DENSE_TILE_ROWS]; // of bytes - zero point; set only for weights that have zero points
    int64_t first_row, rows;          // within the band
    _Alignas(16) uint8_t bytes[];     // [padded groups][BM_DENSE_TILE_ROWS][BM_DENSE_GROUP], then the marks
} bm_quantized_tile;

// Where a tile's marks start among its bytes. There is one for each group: non-zero if a row is past `safe_square`.
static inline int64_t bm_long_groups_at(const bm_dense_layout *layout) {
    return bm_round_up(layout->options.depth, BM_DENSE_ROW_UNIT) * BM_DENSE_TILE_ROWS;
}

static inline int64_t bm_quantized_tile_bytes(const bm_dense_layout *layout) {
    const int64_t marks = bm_round_up(layout->options.depth, BM_DENSE_ROW_UNIT) / BM_DENSE_GROUP;
    return bm_round_up(sizeof(bm_quantized_tile) + bm_long_groups_at(layout) + marks, BM_CACHE_LINE);
}

// Some panels of outputs, for a band of rows. `residual`, which may be NULL, and `output` point at the band's first
// row.
typedef struct {
    const bm_dense_layout *layout;
    const uint8_t *tiles; // each a bm_quantized_tile
    int64_t tile_count;
    int64_t first_panel, end_panel;
    const float *residual;
    float *output;
    void *scratch; // of bm_dense_scratch_bytes
} bm_dense_job;

// Room for whichever is larger: a rotated row of floats, or what the 16-bit sums of a panel start from.
static inline int64_t bm_dense_scratch_bytes(const bm_dense_layout *layout) {
    return bm_max(4 * bm_round_up(layout->options.depth, BM_DENSE_ROW_UNIT), 8 * layout->groups * layout->panel_width);
}

typedef struct {
    // Fills a tile whose `first_row` and `rows` are set. `x` is the band.
    void (*quantize)(const bm_dense_layout *layout, const float *x, bm_quantized_tile *tile, void *scratch);
    // The same with one range for all rows: the lowest and the highest of zero and the whole tensor's values.
    void (*quantize_within)(const bm_dense_layout *layout, const float *x, const float range[2],
                            bm_quantized_tile *tile);
} bm_quantize_rows_kernels;

typedef struct {
    void (*multiply)(const bm_dense_job *job);
} bm_dynamic_dense_kernels;

BM_DECLARE_DOT_PRODUCT_KERNELS(bm_quantize_rows_kernels, bm_quantize_rows);
BM_DECLARE_DOT_PRODUCT_KERNELS(bm_dynamic_dense_kernels, bm_dynamic_dense);
