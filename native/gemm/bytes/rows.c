// Turns float rows into the bytes that tile.c multiplies: rotate a row, find its range, and round it.
//
// A few large values would set the scale of a whole row. The rotation, a Hadamard transform of each block, spreads them
// over the block first: (8, 0, 0, 0) becomes (8, 8, 8, 8), while the other values' sums grow only by half as much.
#include "gemm/bytes/bytes.h"
#include "simd/lanes.h"

#include <math.h>

enum { SIGN_BIT = HAS_SIGNED_INPUTS ? 128 : 0 }; // flipping it centres a byte, for a dot product of signed inputs
enum { VECTOR_GROUPS = VECTOR_BYTES / BM_BYTE_GROUP, CENTRE_MARGIN = 32 };

typedef struct {
    vf low, high;
    vf poison; // zero, until a value is infinite or NaN
} range;

BM_INLINE void widen_range(range *seen, vf low, vf high) {
    seen->low = vf_min(low, seen->low), seen->high = vf_max(high, seen->high);
}

// Each round replaces the pairs (a, b) at one distance by (a + b, a - b), from distance 1 up.
BM_INLINE void rotate_block(const float *x, float *rotated, int vectors, range *seen) {
    vf block[BM_MAX_ROTATION / LANES];
    BM_UNROLLED (v, vectors) {
        block[v] = vf_load(x + v * LANES);
        BM_UNROLLED (round, bm_log2(LANES)) {
            const vf signs = vf_select((vi_lane_numbers() & 1 << round) != 0, vf_splat(-1), vf_splat(1));
            block[v] = vf_fma(block[v], signs, vf_swap_lanes(block[v], 1 << round));
        }
        // A round across vectors runs as soon as both its halves are ready, which keeps the fewest vectors alive.
        BM_UNROLLED (round, bm_log2(v + 1))
            BM_UNROLLED (i, 1 << round) {
                const vf a = block[v - i - (1 << round)], b = block[v - i];
                block[v - i - (1 << round)] = a + b, block[v - i] = a - b;
            }
    }
    seen->poison += block[0] * 0; // every result depends on every input, so one vector tells
    vf lows[2] = {block[0], block[0]}, highs[2] = {block[0], block[0]};
    BM_UNROLLED (v, vectors) {
        lows[v % 2] = vf_min(block[v], lows[v % 2]), highs[v % 2] = vf_max(block[v], highs[v % 2]);
        vf_store(rotated + v * LANES, block[v]);
    }
    widen_range(seen, vf_min(lows[0], lows[1]), vf_max(highs[0], highs[1]));
}

BM_INLINE range rotate_blocks(const float *x, float *rotated, int64_t depth, int rotation) {
    range seen = {0};
    for (int64_t at = 0; at < depth; at += rotation) rotate_block(x + at, rotated + at, rotation / LANES, &seen);
    return seen;
}

BM_INLINE range rotate_row(const float *x, float *rotated, int64_t depth, int rotation) {
    switch (rotation) {
    case 16:
        return rotate_blocks(x, rotated, depth, 16);
    case 32:
        return rotate_blocks(x, rotated, depth, 32);
    case 64:
        return rotate_blocks(x, rotated, depth, 64);
    case 128:
        return rotate_blocks(x, rotated, depth, 128);
    }
    range seen = {0};
    for (int64_t at = 0; at < depth; at += LANES) {
        const vf values = vf_load_or(x, at, depth, vf_splat(0));
        seen.poison += values * 0;
        widen_range(&seen, values, values);
        vf_store(rotated + at, values);
    }
    return seen;
}

// A 16-bit sum takes bytes 0 and 1 of each of a group's four steps, and its neighbour takes bytes 2 and 3. Returns a
// bit for each lane, which is set in at least one of a group's four lanes if either sum's inputs are too long.
BM_INLINE uint32_t long_lanes(vi bytes, int16_t centre, int32_t safe_square) {
    vi squares = {0};
    BM_UNROLLED (half, 2) {
        const vi centred = (vi)((vi16)vi_zip_u8(bytes, (vi){0}, half) - centre);
        squares += vi_dot_words(centred, centred);
    }
    squares += (vi)vf_swap_lanes((vf)squares, 2);
    return vi_test(squares > safe_square, vi_splat(-1));
}

// For signed inputs: stores what one row's 16-bit sums start from, and returns the lanes that could saturate.
BM_INLINE uint32_t start_row_sums(vi bytes, int16_t centre, uint8_t *starts) {
    const vi16 even = (vi16)((vu16)bytes & 255) - centre, odd = (vi16)((vu16)bytes >> 8) - centre;
    vi16 sums = even + odd;
    const vi16 within_a_byte = (even + 128) | (odd + 128) | (sums + 128);
    BM_UNROLLED (round, 2) sums += (vi16)vf_swap_lanes((vf)sums, 1 << round);
    const vi from = (vi)((vu16)-sums << 7);
    BM_UNROLLED (group, VECTOR_GROUPS) memcpy(starts + group * 4 * BM_BYTE_TILE_ROWS, &(int32_t){from[4 * group]}, 4);
    return vi_test((vi)within_a_byte, vi_splat((int32_t)0xff00ff00));
}

BM_INLINE void set_row(const bm_matrix *matrix, bm_quantized_tile *tile, int64_t row, float scale, int32_t zero_point) {
    tile->scales[row] = scale, tile->zero_points[row] = zero_point;
    // A zero point at an end of the range, as after a Gelu, has the other inputs all on one side of it.
    const int32_t near_most_inputs = bm_clamp(zero_point, CENTRE_MARGIN, UINT8_MAX - CENTRE_MARGIN);
    tile->centres[row] = matrix->unsigned_weights ? near_most_inputs : HAS_BYTE_PAIRS ? 128 : SIGN_BIT;
}

// Stores a vector's worth of a row's bytes, from its element `at` on.
BM_INLINE void store_steps(const bm_matrix *matrix, bm_quantized_tile *tile, int64_t row, int64_t at,
                           const vi steps[4]) {
    vi bytes = vi_narrow_four(steps, 0);
    if (HAS_BYTE_PAIRS) {
        const int64_t first_group = at / BM_BYTE_GROUP;
        const int centre = tile->centres[row];
        uint8_t *marks = tile->bytes + bm_long_groups_at(matrix) + first_group;
        uint32_t too_long = long_lanes(bytes, centre, matrix->safe_square);
        if (matrix->unsigned_weights) {
            uint8_t *starts = tile->bytes + bm_row_starts_at(matrix) + 4 * (first_group * BM_BYTE_TILE_ROWS + row);
            too_long |= start_row_sums(bytes, centre, starts);
            bytes = (vi)((vu8)bytes - (uint8_t)centre);
        }
        BM_UNROLLED (group, VECTOR_GROUPS) marks[group] |= too_long >> 4 * group & 15;
    }
    bytes ^= vi_splat_u8(SIGN_BIT);
    uint8_t *group = tile->bytes + at * BM_BYTE_TILE_ROWS;
    if (HAS_BYTE_MATRICES) // two rows alternate by half groups, as that step loads them
        BM_UNROLLED (half, 2)
            memcpy(group + ((row & ~1) + half) * BM_BYTE_GROUP + row % 2 * 8, (uint8_t *)&bytes + 8 * half, 8);
    else
        vi_store_blocks(group + row * BM_BYTE_GROUP, BM_BYTE_TILE_ROWS * BM_BYTE_GROUP, bytes);
}

static void quantize(const bm_matrix *matrix, const bm_rows *x, bm_quantized_tile *tile, void *scratch) {
    const int64_t depth = matrix->depth, padded = bm_round_up(depth, BM_BYTE_ROW_UNIT);
    float *rotated = scratch;
    memset(tile->bytes + bm_long_groups_at(matrix), 0, padded / BM_BYTE_GROUP);
    memset(rotated + depth, 0, 4 * (padded - depth));
    for (int64_t row = 0; row < tile->rows; row++) {
        const range seen =
            rotate_row((const float *)bm_row_at(x, tile->first_row + row), rotated, depth, matrix->arithmetic.rotation);
        const float below = vf_highest(-seen.low)[0], span = vf_highest(seen.high)[0] + below;
        const bool finite = span < INFINITY && !vi_test(seen.poison != 0, vi_splat(-1));
        const bool has_range = finite && span >= 0x1p-100f; // or 255 / span could overflow
        const float steps_per_unit = has_range ? 255 / span : 0;
        const vi zero_point = has_range ? vi_round(vf_splat(below * steps_per_unit)) : vi_splat(128);
        set_row(matrix, tile, row, has_range ? span / 255 : finite ? 0 : NAN, zero_point[0]);
        if (!has_range) memset(rotated, 0, 4 * depth);
        for (int64_t at = 0; at < padded; at += VECTOR_BYTES) {
            vi steps[4];
            BM_UNROLLED (v, 4) steps[v] = vi_round(vf_load(rotated + at + v * LANES) * steps_per_unit) + zero_point;
            store_steps(matrix, tile, row, at, steps);
        }
    }
}

// Rounds as DynamicQuantizeLinear does: it divides by the scale, and NaN counts as zero.
static void quantize_within(const bm_matrix *matrix, const bm_rows *x, const float range[2], bm_quantized_tile *tile) {
    const int64_t depth = matrix->depth, padded = bm_round_up(depth, BM_BYTE_ROW_UNIT);
    const float step = (range[1] - range[0]) / 255, scale = step ? step : 1;
    const int32_t zero_point = vi_quantize(vf_splat(-range[0] / scale), 0, 0)[0];
    const bool has_zero_points = matrix->has_zero_points;
    memset(tile->bytes + bm_long_groups_at(matrix), 0, padded / BM_BYTE_GROUP);
    for (int64_t row = 0; row < tile->rows; row++) {
        const float *values = (const float *)bm_row_at(x, tile->first_row + row);
        set_row(matrix, tile, row, scale, zero_point);
        vi sums = {0};
        for (int64_t at = 0; at < padded; at += VECTOR_BYTES) {
            vi steps[4];
            BM_UNROLLED (v, 4) {
                steps[v] = vi_quantize(vf_load_or(values, at + v * LANES, depth, (vf){0}) / scale, zero_point, 0);
                if (has_zero_points) sums += steps[v] - zero_point;
            }
            store_steps(matrix, tile, row, at, steps);
        }
        BM_UNROLLED (round, bm_log2(LANES)) sums += (vi)vf_swap_lanes((vf)sums, 1 << round);
        tile->sums[row] = sums[0];
    }
}

// The rows are shared out evenly among the tiles.
void BM_FOR_THIS_ISA(bm_quantize_rows)(const bm_conversion *conversion) {
    const int64_t rows = conversion->rows.count, tiles = bm_divide_up(rows, BM_BYTE_TILE_ROWS);
    const int64_t end = bm_divide_up(rows - conversion->rows_after, BM_BYTE_TILE_ROWS);
    for (int64_t index = conversion->rows_before / BM_BYTE_TILE_ROWS; index < end; index++) {
        bm_quantized_tile *tile =
            (bm_quantized_tile *)(conversion->to + index * bm_quantized_tile_bytes(conversion->matrix));
        tile->first_row = bm_part_start(rows, tiles, index);
        tile->rows = bm_part_start(rows, tiles, index + 1) - tile->first_row;
        if (conversion->matrix->arithmetic.as_one_tensor)
            quantize_within(conversion->matrix, &conversion->rows, conversion->range, tile);
        else
            quantize(conversion->matrix, &conversion->rows, tile, conversion->scratch);
    }
}
