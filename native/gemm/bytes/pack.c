// Writes the packed weights that bytes.h describes, and finds out which 16-bit sums they allow.
#include "gemm/byte_matrices.h"
#include "gemm/bytes/bytes.h"

#include <string.h>

typedef struct {
    int32_t largest_pair, longest_square;
} survey;

// Copies one output's weights for one group, and returns their sum.
static int32_t pack_group(const int8_t *weights, int64_t count, int8_t *to, int64_t step_bytes, survey *found) {
    int8_t group[BM_BYTE_GROUP] = {0};
    if (count >= BM_BYTE_GROUP)
        memcpy(group, weights, BM_BYTE_GROUP);
    else
        memcpy(group, weights, count);
    int32_t sum = 0, squares[2] = {0};
    BM_UNROLLED (pair, BM_BYTE_GROUP / 2) {
        const int32_t a = group[2 * pair], b = group[2 * pair + 1];
        sum += a + b, squares[pair % 2] += a * a + b * b;
        found->largest_pair = bm_max(found->largest_pair, bm_max(a + b, -a - b));
    }
    found->longest_square = bm_max(found->longest_square, bm_max(squares[0], squares[1]));
    BM_UNROLLED (step, BM_BYTE_GROUP / 4) memcpy(to + step * step_bytes, group + 4 * step, 4);
    return sum;
}

void bm_pack_bytes(bm_matrix *matrix, const bm_weights *weights, int64_t count, void *packed) {
    const int64_t depth = matrix->depth, width = matrix->column_unit;
    const bm_columns all = bm_packed_columns(matrix, memset(packed, 0, bm_packed_bytes(matrix, count)), count);
    survey found = {.longest_square = 1};
    for (int64_t column = 0; column < count; column++) {
        const int8_t *from = (const int8_t *)weights->values + column * weights->column_stride;
        int8_t *to = (int8_t *)all.weights + column / width * width * all.column_bytes + column % width * 4;
        int32_t sum = 0, *fields = (int32_t *)packed + column;
        for (int64_t at = 0; at < depth; at += BM_BYTE_GROUP)
            sum += pack_group(from + at, depth - at, to + at * width, 4 * width, &found);
        memcpy(fields + BM_SCALE * all.field_pitch, weights->scales + column, 4);
        fields[BM_WEIGHT_SUM * all.field_pitch] = sum;
        if (weights->zero_points) fields[BM_ZERO_POINT * all.field_pitch] = weights->zero_points[column];
    }
    matrix->has_zero_points = weights->zero_points;
    matrix->safe_square = INT16_MAX * INT16_MAX / found.longest_square;
    const bool pairs_fit = found.largest_pair * UINT8_MAX <= INT16_MAX;
    matrix->unsigned_weights = bm_isas[matrix->isa].byte_pairs && (matrix->arithmetic.as_one_tensor || !pairs_fit);
    matrix->row_bytes = bm_divide_up(bm_quantized_tile_bytes(matrix), BM_BYTE_TILE_ROWS);
    uint8_t *bytes = (uint8_t *)all.weights;
    if (matrix->unsigned_weights)
        for (int64_t at = 0; at < all.field_pitch * all.column_bytes; at++) bytes[at] ^= 0x80;
    if (bm_isas[matrix->isa].byte_matrices)
        bm_zip_steps(bytes, all.field_pitch / width * all.column_bytes / 4, 4 * width);
}
