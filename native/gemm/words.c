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
// Nothing can overflow. A float32 length of 1024 elements is off by less than 1e-5 of itself, and rounding moves each
// element by at most 1/2, and so a vector by at most sqrt(1024) / 2 = 16. So |a| < 32717 and |b| < 65417. No element of
// a passes |a|, and none of b passes 32767. By the Cauchy-Schwarz inequality, |a . b| <= |a| |b| < 2,140,248,000, which
// is below 2^31. The same holds for every partial sum, since dropping elements makes no vector longer.
//
// A converted row is a scale for each part, padding to a whole vector, and then the words. A packed column has a field
// for each part's scale. A row or column with an infinity or a NaN has zeros for words and NaN for its scale.
#include "gemm/tile.h"
#include "gemm/transpose.h"

enum {
    PART_DEPTH = 1024,
    PART_UNIT = 32, // the words of the widest vector
    SUMS = 16,
    TOGETHER = 4, // rows measured at once, so that their sums do not wait for each other
};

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

typedef struct {
    float squares, largest;
} measures;

// Element i goes to partial sum i % SUMS, so that a length has the same bits on every CPU.
BM_INLINE void measure(const float *const x[], int rows, int64_t depth, bool finds_largest, measures *found) {
    vf sums[TOGETHER][SUMS / LANES], largest[TOGETHER];
    const int vectors = SUMS / LANES;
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
    BM_UNROLLED (row, rows)
        found[row] = (measures){vf_fold_sums(sums[row], SUMS)[0], finds_largest ? vf_highest(largest[row])[0] : 0};
}

BM_INLINE vi round_to_words(vf first, vf second, float factor) {
    return vi_pack_i16_in_order(vi_round(first * factor), vi_round(second * factor));
}

// Writes whole vectors of words, and returns the value of one step. The squares must be in range.
BM_INLINE float round_row(const float *x, int64_t depth, measures found, bool is_column, uint8_t *words) {
    float length = sqrtf(found.squares);
    if (is_column && found.largest * (COLUMN_LENGTH / INT16_MAX) > length)
        length = found.largest * (COLUMN_LENGTH / INT16_MAX);
    const float steps = is_column ? COLUMN_LENGTH : ROW_LENGTH, factor = steps / length;
    int64_t at = 0;
    for (; at + 2 * LANES <= depth; at += 2 * LANES)
        vi_store(words + 2 * at, round_to_words(vf_load(x + at), vf_load(x + at + LANES), factor));
    if (at < depth)
        vi_store(words + 2 * at,
                 round_to_words(vf_load_or(x, at, depth, (vf){0}), vf_load_or(x, at + LANES, depth, (vf){0}), factor));
    return length * (1 / steps);
}

// Outside this range, squares that overflowed or underflowed could have spoiled the length.
BM_INLINE bool is_in_range(float squares) { return squares >= 0x1p-100f && squares <= 0x1p120f; }

// A power of two brings any finite row but zero into range.
BM_NOINLINE float round_extreme_row(const float *x, int64_t depth, float squares, bool is_column, uint8_t *words) {
    const float boost = squares < 1 ? 0x1p100f : 0x1p-80f;
    float boosted[PART_DEPTH];
    for (int64_t at = 0; at < depth; at += LANES) vf_store(boosted + at, vf_load_or(x, at, depth, (vf){0}) * boost);
    measures found;
    measure((const float *[]){boosted}, 1, depth, true, &found);
    if (is_in_range(found.squares)) return round_row(boosted, depth, found, is_column, words) / boost;
    memset(words, 0, bm_round_up(2 * depth, VECTOR_BYTES));
    return found.squares == 0 ? 0 : NAN;
}

// Rounds the first `count` of TOGETHER rows, all of which can be read. The pitches are in bytes.
BM_INLINE void round_rows(const float *const x[], int count, int64_t depth, bool is_column, uint8_t *words,
                          int64_t word_pitch, uint8_t *scales, int64_t scale_pitch) {
    measures found[TOGETHER];
    measure(x, TOGETHER, depth, is_column, found);
    for (int row = 0; row < count; row++, words += word_pitch, scales += scale_pitch)
        *(float *)scales = __builtin_expect(is_in_range(found[row].squares), true)
                               ? round_row(x[row], depth, found[row], is_column, words)
                               : round_extreme_row(x[row], depth, found[row].squares, is_column, words);
}

// Elements [first, first + depth) of a row: where they lie if that is within one segment, and otherwise as a copy.
BM_INLINE const float *gather(const bm_rows *rows, int64_t row, int64_t segment, int64_t within, int64_t depth,
                              float *copy) {
    const uint8_t *start = bm_row_at(rows, row);
    if (within + depth <= rows->length) return (const float *)(start + rows->segment_offsets[segment]) + within;
    for (int64_t done = 0, count; done < depth; done += count, within = 0) {
        const float *from = (const float *)(start + rows->segment_offsets[segment++]) + within;
        count = bm_min(rows->length - within, depth - done);
        if (count < LANES) memcpy(copy + done, from, 4 * count);
        for (int64_t at = 0; count >= LANES && at < count; at += LANES) // the last vector overlaps the one before
            vf_store(copy + done + bm_min(at, count - LANES), vf_load(from + bm_min(at, count - LANES)));
    }
    return copy;
}

static void convert(const bm_conversion *job) {
    const bm_matrix *matrix = job->matrix;
    const bm_rows rows = job->rows;
    float copies[TOGETHER][PART_DEPTH];
    for (int64_t part = 0, first = 0; part < matrix->fields; part++, first += matrix->part_depth) {
        const int64_t depth = bm_min(matrix->part_depth, matrix->depth - first);
        const int64_t segment = first ? first / rows.length : 0, within = first - segment * rows.length;
        for (int64_t row = 0; row < rows.count; row += TOGETHER) {
            const int count = bm_min(TOGETHER, rows.count - row);
            const float *x[TOGETHER];
            BM_UNROLLED (i, TOGETHER)
                x[i] = i < count ? gather(&rows, row + i, segment, within, depth, copies[i]) : x[0];
            uint8_t *to = job->to + row * job->pitch;
            round_rows(x, count, depth, false, to + words_at(matrix) + 2 * first, job->pitch, to + 4 * part,
                       job->pitch);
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
                round_rows(x, present, depth, true, words[0], sizeof *words, (uint8_t *)scales, 4);
            }
            transpose_four(words[0], sizeof *words, present, bm_divide_up(depth, 2), to + first / 2 * step_bytes,
                           step_bytes);
        }
    }
}

// Returns what takes a row's largest element to SCALED_ROW_LIMIT, or 0 if the row must become zeros.
BM_INLINE float scale_by_largest(const float *x, int64_t count, float *scale) {
    vf largest = {0}, poison = {0};
    for (int64_t at = 0; at < count; at += LANES) {
        const vf value = vf_load_or(x, at, count, (vf){0});
        largest = vf_max(vf_magnitude(value), largest), poison = vf_fma(value, (vf){0}, poison);
    }
    const float most = vf_highest(largest)[0];
    const bool is_finite = !vi_test(poison != 0, vi_splat(-1)), is_zero = most < 0x1p-115f;
    *scale = !is_finite ? NAN : is_zero ? 0 : most * (1 / SCALED_ROW_LIMIT);
    return is_finite && !is_zero ? SCALED_ROW_LIMIT / most : 0;
}

static void pack_by_rows(const bm_matrix *matrix, const bm_weights *weights, int64_t count, void *packed,
                         float *scales) {
    const bm_columns all = bm_packed_columns(matrix, packed, count);
    const int64_t depth = matrix->depth, down = weights->depth_stride;
    const float *values = weights->values;
    float factors[BM_MOST_SCALED_ROWS + 1];
    for (int64_t k = 0; k < depth; k++) factors[k] = scale_by_largest(values + k * down, count, scales + k);
    factors[depth] = 0;
    for (int64_t column = 0; column < count; column += LANES) {
        const int64_t panel = column & -PANEL_WIDTH, step_bytes = 4 * bm_min(PANEL_WIDTH, all.field_pitch - panel);
        uint8_t *to = (uint8_t *)all.weights + panel * all.column_bytes + 4 * (column - panel);
        vf_store((float *)packed + column, vf_splat(1));
        for (int64_t k = 0; k < depth; k += 2, to += step_bytes) {
            vu pair[2] = {0};
            BM_UNROLLED (i, 2)
                if (factors[k + i] > 0)
                    pair[i] =
                        (vu)vi_round(vf_load_or(values + (k + i) * down, column, count, (vf){0}) * factors[k + i]);
            vi_store(to, (vi)((pair[0] & 0xffff) | pair[1] << 16));
        }
    }
}

// ---- Tiles

// The words take the registers, so between parts the float totals wait in memory. They start from the bias.
BM_INLINE void compute_tile(const bm_gemm_job *job, cursor *at, int64_t first_row, int64_t column, tile_shape shape) {
    static const float no_bias[BUSY_SUMS * LANES];
    const int rows = shape.rows, vectors = shape.vectors, row_vectors = shape.panels * vectors;
    const bm_matrix *matrix = job->matrix;
    const float *scales = job->columns.fields + column;
    const float *so_far = job->outputs.bias ? job->outputs.bias + column : no_bias;
    vf values[MOST_PANELS][MOST_TILE_ROWS][MOST_TILE_VECTORS], totals[MOST_TILE_ROWS * MOST_TILE_VECTORS];
    for (int64_t part = 0, first = 0, pitch = 0;; part++, scales += job->columns.field_pitch) {
        tile_sums sums;
        BM_UNROLLED (panel, shape.panels) FOR_EACH_SUM sums[panel][row][v] = (vi){0};
        const int64_t depth = bm_min(matrix->part_depth, matrix->depth - first);
        take_steps(at, sums, words_at(matrix) + 2 * first, (depth + 1) >> 1, shape);
        BM_UNROLLED (row, rows) {
            const float row_scale = ((const float *)at->inputs[row])[part];
            BM_UNROLLED (i, row_vectors)
                values[i / vectors][row][i % vectors] =
                    vf_fma(vf_from_vi(sums[i / vectors][row][i % vectors]), vf_load(scales + i * LANES) * row_scale,
                           vf_load(so_far + row * pitch + i * LANES));
        }
        if ((first += depth) >= matrix->depth) break;
        BM_UNROLLED (row, rows)
            BM_UNROLLED (i, row_vectors) totals[row * row_vectors + i] = values[i / vectors][row][i % vectors];
        so_far = (const float *)totals, pitch = row_vectors * LANES;
    }
    BM_UNROLLED (panel, shape.panels)
        finish_tile(&job->outputs, values[panel], rows, vectors,
                    place_of(job, first_row, column + panel * PANEL_WIDTH, shape), true);
}

static void multiply(const bm_gemm_job *job) { cover_with_tiles(job, WORDS, bm_min(2, MOST_PANELS - 1)); }

const bm_gemm_kernel BM_FOR_THIS_ISA(bm_gemm_words) = {
    "gemm_i16", BM_ISA_NUMBER, TILE_ROWS, PANEL_WIDTH, lay_out, pack, convert, multiply, .pack_by_rows = pack_by_rows};
