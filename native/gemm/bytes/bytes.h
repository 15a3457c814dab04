// The int8 product of an encoder: float rows in, float rows out, with each row quantized on its own as it arrives.
// pack.c lays the weights out, rows.c turns rows into bytes, and tile.c multiplies.
//
// A column's fields are those of `bm_byte_field`, and a panel is int8 [padded depth / 4][width][4].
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

#include "gemm/gemm.h"

enum {
    BM_BYTE_GROUP = 16,    // inputs in a group of four steps
    BM_BYTE_ROW_UNIT = 64, // a quantized row is padded to a multiple of this, the widest vector
    BM_BYTE_TILE_ROWS = 6,
};

// A float32, and two int32. ONNX files with uint8 weights have the last.
typedef enum { BM_SCALE, BM_WEIGHT_SUM, BM_ZERO_POINT, BM_BYTE_FIELDS } bm_byte_field;

// The quantized rows of one tile. Row r stands for scales[r] * (its bytes - zero_points[r]). The rows alternate group
// by group, so that a tile reads one stream at constant offsets. Signed inputs have their centre taken off.
typedef struct {
    float scales[BM_BYTE_TILE_ROWS];
    int32_t zero_points[BM_BYTE_TILE_ROWS];
    int32_t centres[BM_BYTE_TILE_ROWS]; // the tiles sum (byte - centre) * weight
    int32_t sums[BM_BYTE_TILE_ROWS];    // of bytes - zero point; set only for weights that have zero points
    int64_t first_row, rows;            // among the rows that were converted together
    _Alignas(16) uint8_t bytes[]; // [padded groups][BM_BYTE_TILE_ROWS][BM_BYTE_GROUP], the row starts, and the marks
} bm_quantized_tile;

// Where, among a tile's bytes, are the pairs of 16-bit values that sums with unsigned weights start from: [group][row].
static inline int64_t bm_row_starts_at(const bm_matrix *matrix) {
    return bm_round_up(matrix->depth, BM_BYTE_ROW_UNIT) * BM_BYTE_TILE_ROWS;
}

// Where the marks are. There is one for each group, which is non-zero if the group is long in any row.
static inline int64_t bm_long_groups_at(const bm_matrix *matrix) {
    const int64_t bytes = bm_row_starts_at(matrix);
    return bytes + (matrix->unsigned_weights ? 4 * bytes / BM_BYTE_GROUP : 0);
}

static inline int64_t bm_quantized_tile_bytes(const bm_matrix *matrix) {
    const int64_t marks = bm_round_up(matrix->depth, BM_BYTE_ROW_UNIT) / BM_BYTE_GROUP;
    return bm_round_up(sizeof(bm_quantized_tile) + bm_long_groups_at(matrix) + marks, BM_CACHE_LINE);
}

// Also sets the matrix's `has_zero_points`, `unsigned_weights` and `row_bytes`, and its `safe_square`: the greatest
// squared length of 8 centred inputs whose 16-bit sum cannot overflow.
void bm_pack_bytes(bm_matrix *matrix, const bm_weights *weights, int64_t count, void *packed);

#ifdef BM_ISA
void BM_FOR_THIS_ISA(bm_quantize_rows)(const bm_conversion *conversion);
#endif
