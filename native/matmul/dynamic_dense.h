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
// Without VNNI, `vpmaddubsw` multiplies unsigned by signed bytes and adds neighbours into 16 bits, and it takes a
// second multiplication to widen those sums. The tile shares that second one among a group of four steps. A 16-bit sum
// then holds 8 products of a weight and a centred input, and stays exact if two things hold:
//
//   - No two neighbours in the signed operand add up to more than 128, so that `vpmaddubsw` itself cannot saturate.
//   - The finished sum fits 16 bits. It may wrap on the way, which does no harm. By the Cauchy-Schwarz inequality it
//     fits if the lengths of the two 8-element vectors multiply to at most 32767. For example, if the longest 8 weights
//     have length 140, then inputs up to length 234 are safe.
//
// Which operand is the signed one depends on which is small:
//
//   - A row with its own scale fills its range, and `bytemill convert` keeps neighbouring weights small for such rows.
//     So the weights are signed, and the inputs are centred on 128.
//   - With one scale for the whole tensor, a few large inputs set it, and the rest lie near the zero point. So the
//     inputs are signed, centred near that point, and the weights are packed with 128 added. Weights whose neighbours
//     are too large to be signed also go this way.
//
// Either way, the unsigned operand is 128 too large, and a sum starts from -128 times the total of the signed one.
// Quantizing marks each group with inputs that break a condition as long, and the tile takes 32-bit sums for that
// group. So the values decide a product's time, and never its result.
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
    bool unsigned_weights; // only without VNNI: the inputs are the signed operand
    int32_t safe_square;   // the greatest squared length of 8 centred inputs whose 16-bit sum cannot overflow
    bool has_zero_points;
    int64_t groups, panel_width, panels, panel_bytes, panels_at, zero_points_at;
} bm_dense_layout;

// The quantized rows of one tile. Row r stands for scales[r] * (its bytes - zero_points[r]). The rows alternate group
// by group, so that a tile reads one stream at constant offsets. Signed inputs have their centre taken off.
typedef struct {
    float scales[BM_DENSE_TILE_ROWS];
    int32_t zero_points[BM_DENSE_TILE_ROWS];
    int32_t centres[BM_DENSE_TILE_ROWS]; // the tiles sum (byte - centre) * weight
    int32_t sums[BM_DENSE_TILE_ROWS];    // of bytes - zero point; set only for weights that have zero points
    int64_t first_row, rows;             // within the band
    _Alignas(16) uint8_t bytes[]; // [padded groups][BM_DENSE_TILE_ROWS][BM_DENSE_GROUP], the row starts, and the marks
} bm_quantized_tile;

// Where, among a tile's bytes, are the pairs of 16-bit values that sums with unsigned weights start from: [group][row].
static inline int64_t bm_row_starts_at(const bm_dense_layout *layout) {
    return bm_round_up(layout->options.depth, BM_DENSE_ROW_UNIT) * BM_DENSE_TILE_ROWS;
}

// Where the marks are. There is one for each group, which is non-zero if the group is long in any row.
static inline int64_t bm_long_groups_at(const bm_dense_layout *layout) {
    const int64_t bytes = bm_row_starts_at(layout);
    return bytes + (layout->unsigned_weights ? 4 * bytes / BM_DENSE_GROUP : 0);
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
