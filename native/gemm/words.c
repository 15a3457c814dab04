// The int16 product: float rows and columns, each scaled by its Euclidean length and rounded to 16-bit words. A vector
// then takes twice the products of an FMA, the sums are exact, and nothing is calibrated.
//
// A deep product is cut into parts of at most PART_DEPTH, since the rounding error grows with the root of the depth.
// Within a part, for a row x and a column w:
//
//   a = round(x * 32700 / |x|)
//   b = round(w * min(65400 / |w|, 32767 / max(abs(w))))
//   y += float(a . b) * (|x| / 32700) * (the column's scale)
//
// Nothing can overflow. A float32 length of 512 elements is off by less than 1e-5 of itself, and rounding moves each
// element by at most 1/2, and so a vector by at most sqrt(512) / 2 < 12. So |a| < 32713 and |b| < 65413. No element of
// a passes |a|, and none of b passes 32767. By the Cauchy-Schwarz inequality, |a . b| <= |a| |b| < 2,139,856,000, which
// is below 2^31. The same holds for every partial sum, since dropping elements makes no vector longer.
//
// A converted row is a scale for each part, padding to a whole vector, and then the words. A packed column has a field
// for each part's scale. A row or column with an infinity or a NaN has zeros for words and NaN for its scale.
#include "gemm/tile.h"
#include "gemm/transpose.h"

enum {
    PART_DEPTH = 512,
    PART_UNIT = 32, // the words of the widest vector
    SUMS = 16,
    TOGETHER = 4, // rows measured at once, so that their sums do not wait for each other
};

_Static_assert(BM_MOST_SCALED_COLUMNS <= (int)PART_DEPTH, "a row of weights is measured whole");

#define ROW_LENGTH 32700.0f
#define COLUMN_LENGTH 65400.0f
// For rows of weights with scales of their own: a column is at most 2890 * sqrt(BM_MOST_SCALED_ROWS) = 65394 long.
#define SCALED_ROW_LIMIT 2890.0f

BM_INLINE int64_t words_at(const bm_matrix *matrix) { return (4 * matrix->fields + VECTOR_BYTES - 1) & -VECTOR_BYTES; }

static double lay_out(bm_matrix *matrix) {
    const int64_t depth = matrix->depth, parts = bm_divide_up(depth, PART_DEPTH);
    matrix->part_depth = bm_round_up(parts > 1 ? bm_divide_up(depth, parts) : depth, PART_UNIT);
    matrix->fields = parts > 1 ? bm_divide_up(depth, matrix->part_depth) : 1;
    matrix->column_unit = LANES;
    matrix->column_bytes = 2 * bm_round_up(depth, 2);
    matrix->row_bytes = words_at(matrix) + bm_round_up(2 * depth, VECTOR_BYTES);
    return matrix->groups * ((depth / 2 + 4.0) * bm_divide_up(matrix->columns, LANES) + 3.0 * depth / LANES);
}

// ---- Rounding

// Each of the first TOGETHER lanes is one row's.
typedef struct {
    vf squares, largest;
} measures;

BM_INLINE vf combine(vf a, vf b, bool by_maximum) { return by_maximum ? vf_max(a, b) : a + b; }

// Reduces each of four vectors to one lane of the result, in the order of `vf_fold_sums`.
BM_INLINE vf fold_four(vf x[TOGETHER], bool by_maximum) {
    BM_UNROLLED (round, bm_log2(LANES / 4))
        BM_UNROLLED (row, TOGETHER) x[row] = combine(x[row], vf_swap_lanes(x[row], LANES >> (round + 1)), by_maximum);
#define FOLD_TWO(a, b) combine((vf)vi_zip_u32((vi)a, (vi)b, 0), (vf)vi_zip_u32((vi)a, (vi)b, 1), by_maximum)
    const vf even = FOLD_TWO(x[0], x[2]), odd = FOLD_TWO(x[1], x[3]);
    return FOLD_TWO(even, odd);
}

// Element i goes to partial sum i % SUMS, so that a length has the same bits on every CPU.
BM_INLINE measures measure(const float *const x[TOGETHER], int64_t depth, bool finds_largest) {
    const int rows = TOGETHER, vectors = SUMS / LANES;
    vf sums[TOGETHER][SUMS / LANES], largest[TOGETHER], totals[TOGETHER];
    FOR_EACH_SUM sums[row][v] = largest[row] = (vf){0};
#define ADD_SQUARES(load)                                                                                              \
    FOR_EACH_SUM {                                                                                                     \
        const vf value = load;                                                                                         \
        sums[row][v] = vf_fma(value, value, sums[row][v]);                                                             \
        if (finds_largest) largest[row] = vf_max(vf_magnitude(value), largest[row]);                                   \
    }
    int64_t at = 0;
    for (; at + SUMS <= depth; at += SUMS) ADD_SQUARES((vf)vi_load_once(x[row] + at + v * LANES));
    if (at < depth) ADD_SQUARES(vf_load_or(x[row], at + v * LANES, depth, (vf){0}));
    BM_UNROLLED (round, bm_log2(vectors))
        BM_UNROLLED (row, rows)
            BM_UNROLLED (v, vectors >> (round + 1)) sums[row][v] += sums[row][v + (vectors >> (round + 1))];
    BM_UNROLLED (row, rows) totals[row] = sums[row][0];
    return (measures){fold_four(totals, false), finds_largest ? fold_four(largest, true) : (vf){0}};
}

// Outside this range, squares that overflowed or underflowed could have spoiled the length.
BM_INLINE vi is_in_range(vf squares) { return (squares >= 0x1p-100f) & (squares <= 0x1p120f); }

// A power of two brings any finite row but zero into range. The others become zeros. Points `x` at the `copies`, and
// returns what their scales must be multiplied by.
BM_NOINLINE vf bring_into_range(const float *x[TOGETHER], int64_t depth, float copies[][PART_DEPTH], measures *found) {
    const vf boosts = vf_select(is_in_range(found->squares), vf_splat(1),
                                vf_select(found->squares < 1.0f, vf_splat(0x1p100f), vf_splat(0x1p-80f)));
    for (int row = TOGETHER; row--; x[row] = copies[row]) // backwards, since rows that do not exist repeat the first
        for (int64_t at = 0; at < depth; at += LANES)
            vf_store(copies[row] + at, vf_load_or(x[row], at, depth, (vf){0}) * boosts[row]);
    *found = measure(x, depth, true);
    const vi usable = is_in_range(found->squares), is_zero = found->squares == 0.0f;
    for (int row = 0; row < TOGETHER; row++)
        if (!usable[row]) memset(copies[row], 0, 4 * depth);
    *found = (measures){vf_select(usable, found->squares, vf_splat(1)), vf_select(usable, found->largest, vf_splat(1))};
    return vf_select(usable, 1.0f / boosts, vf_select(is_zero, vf_splat(0), vf_splat(NAN)));
}

BM_INLINE vf square_roots(vf squares) {
    BM_UNROLLED (lane, LANES) squares[lane] = sqrtf(squares[lane]);
    return squares;
}

typedef enum { INPUT_ROW, WEIGHT_COLUMN, WEIGHT_ROW } row_kind;

// What to multiply each of the rows by before rounding it, and the value of one step after that.
typedef struct {
    float factors[LANES], scales[LANES];
} scaling;

BM_INLINE void find_scaling(const float *x[TOGETHER], int64_t depth, row_kind kind, float copies[][PART_DEPTH],
                            scaling *to) {
    measures found = measure(x, depth, kind != INPUT_ROW);
    vf correction = vf_splat(1);
    if (__builtin_expect(vi_test(~is_in_range(found.squares), vi_splat(-1)) & ((1 << TOGETHER) - 1), false)) {
        measures copy = found;
        correction = bring_into_range(x, depth, copies, &copy), found = copy;
    }
    const float steps = kind == INPUT_ROW ? ROW_LENGTH : kind == WEIGHT_COLUMN ? COLUMN_LENGTH : SCALED_ROW_LIMIT;
    vf size = kind == WEIGHT_ROW ? found.largest : square_roots(found.squares);
    if (kind == WEIGHT_COLUMN) size = vf_max(found.largest * (COLUMN_LENGTH / INT16_MAX), size);
    vf_store(to->factors, steps / size), vf_store(to->scales, size * (1 / steps) * correction);
}

BM_INLINE vi round_to_words(vf first, vf second, vf factor) {
    return vi_pack_i16_in_order(vi_round(first * factor), vi_round(second * factor));
}

// Rounds the first `count` of the rows, to whole vectors of words. The pitches are in bytes.
BM_INLINE void round_rows(const float *x[TOGETHER], int count, int64_t depth, const scaling *found, uint8_t *words,
                          int64_t word_pitch, uint8_t *scales, int64_t scale_pitch) {
    const int64_t whole = depth & -(2 * LANES);
    for (int row = 0; row < count; row++, words += word_pitch, scales += scale_pitch) {
        const float *from = x[row];
        const vf factor = vf_splat(found->factors[row]);
        *(float *)scales = found->scales[row];
#pragma GCC unroll 2
        for (int64_t at = 0; at < whole; at += 2 * LANES)
            vi_store(words + 2 * at, round_to_words(vf_load(from + at), vf_load(from + at + LANES), factor));
        if (whole < depth)
            vi_store(words + 2 * whole, round_to_words(vf_load_or(from, whole, depth, (vf){0}),
                                                       vf_load_or(from, whole + LANES, depth, (vf){0}), factor));
    }
}

// Elements [first, first + depth) of a row: where they lie if that is within one segment, and otherwise as a copy.
BM_INLINE const float *gather(const bm_rows *rows, int64_t row, int64_t segment, int64_t within, int64_t depth,
                              float *copy) {
    const uint8_t *start = bm_row_at(rows, row);
    if (within + depth <= rows->length) return (const float *)(start + rows->segment_offsets[segment]) + within;
    for (int64_t done = 0, count; done < depth; done += count, within = 0) {
        const float *from = (const float *)(start + rows->segment_offsets[segment++]) + within;
        count = bm_min(rows->length - within, depth - done);
        if (count < LANES) {
            memcpy(copy + done, from, 4 * count);
            continue;
        }
        for (int64_t at = 0; at < count - LANES; at += LANES) vi_store(copy + done + at, vi_load_once(from + at));
        vf_store(copy + done + count - LANES, vf_load(from + count - LANES)); // it overlaps the one before
    }
    return copy;
}

// A group's factors come at the end of a long chain, so the next group is measured before this one is rounded.
static void convert(const bm_conversion *job) {
    const bm_matrix *matrix = job->matrix;
    const bm_rows rows = job->rows;
    const int64_t start = job->rows_before, end = rows.count - job->rows_after;
    float copies[2][TOGETHER][PART_DEPTH];
    const float *x[2][TOGETHER];
    scaling found[2];
    for (int64_t part = 0, first = 0; part < matrix->fields; part++, first += matrix->part_depth) {
        const int64_t depth = bm_min(matrix->part_depth, matrix->depth - first);
        const int64_t segment = first ? first / rows.length : 0, within = first - segment * rows.length;
        for (int64_t row = start, turn = 0; row < end + TOGETHER; row += TOGETHER) {
            if (row < end) {
                BM_UNROLLED (i, TOGETHER)
                    x[turn][i] =
                        row + i < end ? gather(&rows, row + i, segment, within, depth, copies[turn][i]) : x[turn][0];
                find_scaling(x[turn], depth, INPUT_ROW, copies[turn], found + turn);
            }
            turn ^= 1;
            if (row == start) continue;
            uint8_t *to = job->to + (row - TOGETHER) * job->pitch;
            round_rows(x[turn], bm_min(TOGETHER, end - row + TOGETHER), depth, found + turn,
                       to + words_at(matrix) + 2 * first, job->pitch, to + 4 * part, job->pitch);
        }
    }
}

// ---- Packing. A lane of a panel holds two neighbours in depth.

static void pack(bm_matrix *matrix, const bm_weights *weights, int64_t count, void *packed) {
    const bm_columns all = bm_packed_columns(matrix, packed, count);
    const int64_t across = weights->column_stride, down = weights->depth_stride;
    float copies[TOGETHER][PART_DEPTH];
    uint8_t words[TOGETHER][2 * PART_DEPTH];
    for (int64_t column = 0; column < all.field_pitch; column += TOGETHER) {
        const int64_t panel = column & -PANEL_WIDTH, step_bytes = 4 * bm_min(PANEL_WIDTH, all.field_pitch - panel);
        const int present = bm_clamp(count - column, 0, TOGETHER);
        uint8_t *to = (uint8_t *)all.weights + panel * all.column_bytes + 4 * (column - panel);
        for (int64_t part = 0, first = 0; part < matrix->fields; part++, first += matrix->part_depth) {
            const int64_t depth = bm_min(matrix->part_depth, matrix->depth - first);
            float *scales = memset((float *)packed + part * all.field_pitch + column, 0, 4 * TOGETHER);
            if (present) {
                const float *from = (const float *)weights->values + column * across + first * down, *x[TOGETHER];
                if (down != 1)
                    copy_elements((uint8_t *)copies, 4, sizeof *copies, (const uint8_t *)from, 4 * down, 4 * across,
                                  depth, present, 4);
                BM_UNROLLED (i, TOGETHER) x[i] = i >= present ? x[0] : down == 1 ? from + i * across : copies[i];
                scaling found;
                find_scaling(x, depth, WEIGHT_COLUMN, copies, &found);
                round_rows(x, present, depth, &found, words[0], sizeof *words, (uint8_t *)scales, 4);
            }
            transpose_four(words[0], sizeof *words, present, bm_divide_up(depth, 2), to + first / 2 * step_bytes,
                           step_bytes);
        }
    }
}

// After an odd last row comes a repeat of an earlier one, which the left operand's padding multiplies by zero.
static void pack_by_rows(const bm_matrix *matrix, const bm_weights *weights, int64_t count, void *packed,
                         float *scales) {
    const bm_columns all = bm_packed_columns(matrix, packed, count);
    float copies[TOGETHER][PART_DEPTH];
    for (int64_t column = 0; column < count; column += LANES) vf_store((float *)packed + column, vf_splat(1));
    for (int64_t k = 0; k < matrix->depth; k += TOGETHER) {
        const int present = bm_min(TOGETHER, matrix->depth - k);
        const float *x[TOGETHER];
        BM_UNROLLED (i, TOGETHER)
            x[i] = (const float *)weights->values + (k + (i < present ? i : 0)) * weights->depth_stride;
        scaling found;
        find_scaling(x, count, WEIGHT_ROW, copies, &found);
        BM_UNROLLED (i, TOGETHER)
            if (i < present) scales[k + i] = found.scales[i];
        for (int64_t column = 0; column < count; column += LANES) {
            const int64_t panel = column & -PANEL_WIDTH, step_bytes = 4 * bm_min(PANEL_WIDTH, all.field_pitch - panel);
            uint8_t *to = (uint8_t *)all.weights + panel * all.column_bytes + k / 2 * step_bytes + 4 * (column - panel);
#define WORDS_OF(i) (vu) vi_round(vf_load_or(x[i], column, count, (vf){0}) * found.factors[i])
            vi_store(to, (vi)((WORDS_OF(0) & 0xffff) | WORDS_OF(1) << 16));
            if (present > 2) vi_store(to + step_bytes, (vi)((WORDS_OF(2) & 0xffff) | WORDS_OF(3) << 16));
        }
    }
}

// ---- Tiles

// The words take the registers, so between parts the float totals wait in memory. They start from the bias.
BM_INLINE void compute_tile(cursor *at, tile_shape shape) {
    static const float no_bias[BUSY_SUMS * LANES];
    const int rows = shape.rows, vectors = shape.vectors, row_vectors = shape.panels * vectors;
    const uint8_t *weights = at->weights;
    vf values[MOST_PANELS][MOST_TILE_ROWS][MOST_TILE_VECTORS], totals[MOST_TILE_ROWS * MOST_TILE_VECTORS];
    for (int64_t part = 0;;) {
        tile_sums sums;
        BM_UNROLLED (panel, shape.panels) FOR_EACH_SUM sums[panel][row][v] = (vi){0};
        const bm_matrix *matrix = at->job->matrix;
        const int64_t first = part * matrix->part_depth, depth = bm_min(matrix->part_depth, matrix->depth - first);
        weights = take_steps(at, sums, weights, words_at(matrix) + 2 * first, (depth + 1) >> 1, shape);
        BM_OPAQUE(at);

        const bm_gemm_job *job = at->job;
        const int64_t field_step = job->own_rows_width ? job->columns.column_bytes >> 2 : 1;
        const float *scales = job->columns.fields + at->column * field_step + part * job->columns.field_pitch;
        const float *bias = job->outputs.bias ? job->outputs.bias + at->column : no_bias;
        const float *so_far = part ? (const float *)totals : bias;
        const int64_t pitch = part ? row_vectors * LANES : 0;
        BM_UNROLLED (row, rows) {
            const float row_scale = ((const float *)(at->inputs[row] + at->shift))[part];
            BM_UNROLLED (i, row_vectors)
                values[i / vectors][row][i % vectors] =
                    vf_fma(vf_from_vi(sums[i / vectors][row][i % vectors]), vf_load(scales + i * LANES) * row_scale,
                           vf_load(so_far + i * LANES));
            so_far += pitch;
        }
        if (++part == job->matrix->fields) break;
        BM_UNROLLED (row, rows)
            BM_UNROLLED (i, row_vectors) totals[row * row_vectors + i] = values[i / vectors][row][i % vectors];
    }
    BM_UNROLLED (panel, shape.panels)
        finish_tile(&at->job->outputs, values[panel], rows, vectors,
                    place_of(at->job, at->first_row, at->column + panel * PANEL_WIDTH, shape), true);
}

DEFINE_MULTIPLY(multiply, WORDS, 2)

const bm_gemm_kernel BM_FOR_THIS_ISA(bm_gemm_words) = {
    "gemm_i16", BM_ISA_NUMBER, TILE_ROWS, PANEL_WIDTH, lay_out, pack, convert, multiply, .pack_by_rows = pack_by_rows};
