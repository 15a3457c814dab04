// The tiles of the dynamic int8 product: up to 6 quantized rows by one panel of weights, and the way back to floats.
// bytes.h has the packed layout, and says why the 16-bit sums are exact.
#include "gemm/byte_matrices.h"
#include "gemm/bytes/bytes.h"
#include "gemm/epilogue.h"

enum {
    ROWS = BM_BYTE_TILE_ROWS,
    VECTORS = PANEL_VECTORS,
    STEP_BYTES = VECTORS * VECTOR_BYTES,
    GROUP_STEPS = BM_BYTE_GROUP / 4,
    GROUP_BYTES = GROUP_STEPS * STEP_BYTES,
    INPUT_GROUP_BYTES = ROWS * BM_BYTE_GROUP,
    // In each group, a tile prefetches a multiple of this.
    FETCH_BYTES = GROUP_BYTES < 4 * BM_CACHE_LINE ? BM_CACHE_LINE : 2 * BM_CACHE_LINE,
};

// -128 times the sum of a group's weights: as wrapped 16-bit sums, and as 32-bit ones. A sum that starts from these
// multiplies the centred inputs.
typedef struct {
    vi narrow[VECTORS], wide[VECTORS];
} group_start;

typedef struct {
    const uint8_t *weights;
    const uint8_t *input, *row_starts, *long_groups; // of the tile's rows
    const int32_t *centres;
    const group_start *starts; // NULL unless the tile takes 16-bit sums of signed weights
    int64_t groups;
    const uint8_t *prefetch; // weights that a later tile will need
    int64_t prefetch_step;   // bytes of them to fetch in each group
} tile;

// The first tiles of a panel fetch the next one from memory between them, so that no tile waits for its weights. The
// others fetch nothing: Zen 3 spends a cycle on each prefetch, even of a line that it has.
BM_INLINE void prefetch_share(const tile *at, int64_t group) {
    BM_UNROLLED (line, GROUP_BYTES / BM_CACHE_LINE / 2) {
        if (line * BM_CACHE_LINE % FETCH_BYTES == 0 && line * BM_CACHE_LINE >= at->prefetch_step) return;
        __builtin_prefetch(at->prefetch + group * at->prefetch_step + line * BM_CACHE_LINE, 0, 2);
    }
}

// With a dot product of bytes this is all there is. Without one, it widens the even and the odd bytes to 16 bits.
BM_INLINE void sum_exactly(const tile *at, int rows, vi totals[][VECTORS]) {
    const int vectors = VECTORS;
    vi sums[ROWS][MOST_TILE_VECTORS] = {0};
    const uint8_t *weights = at->weights, *input = at->input;
    for (int64_t group = 0; group < at->groups; group++, input += INPUT_GROUP_BYTES, weights += GROUP_BYTES) {
        prefetch_share(at, group);
#if HAS_BYTE_MATRICES
        BM_UNROLLED (half, 2) {
            vi pairs[ROWS / 2];
            BM_UNROLLED (pair, (rows + 1) / 2) pairs[pair] = vi_load(input + (2 * pair + half) * BM_BYTE_GROUP);
            matrix_step(sums, pairs, weights + 2 * half * STEP_BYTES, rows, VECTORS);
        }
#else
#if DOT_DEPTH == 4 // the longer steps of words would spill sums if they were unrolled
        BM_UNROLLED (step, GROUP_STEPS)
#else
        for (int step = 0; step < GROUP_STEPS; step++)
#endif
            BM_UNROLLED (odd, DOT_DEPTH == 4 ? 1 : 2) {
                vi columns[VECTORS];
                BM_UNROLLED (v, VECTORS) {
                    columns[v] = vi_load_once(weights + step * STEP_BYTES + v * VECTOR_BYTES);
                    if (DOT_DEPTH == 2)
                        columns[v] = vi_order_words((vi)((vi16)((vu16)columns[v] << (odd ? 0 : 8)) >> 8));
                }
                BM_UNROLLED (row, rows) {
                    vi inputs = vi_broadcast(input + row * BM_BYTE_GROUP + 4 * step);
                    if (DOT_DEPTH == 2) inputs = (vi)(odd ? (vu16)inputs >> 8 : (vu16)inputs & 255);
                    BM_UNROLLED (v, VECTORS) sums[row][v] = vi_dot_broadcast(sums[row][v], inputs, columns[v]);
                }
                BM_OPAQUE(input);
                if (DOT_DEPTH == 2) BM_OPAQUE(weights); // or GCC keeps them for the odd bytes, and spills sums
            }
#endif
    }
#if HAS_BYTE_MATRICES
    exchange_halves(sums, rows, VECTORS, true);
#endif
    FOR_EACH_SUM totals[row][v] = sums[row][v];
}

static void find_group_starts(const uint8_t *panel, int64_t groups, group_start *starts) {
    for (int64_t group = 0; group < groups; group++)
        BM_UNROLLED (v, VECTORS) {
            const uint8_t *weights = panel + group * GROUP_BYTES + v * VECTOR_BYTES;
            vi16 sums = {0};
            BM_UNROLLED (step, GROUP_STEPS)
                sums += (vi16)vi_pairs(vi_splat_u8(1), vi_load(weights + step * STEP_BYTES));
            starts[group].narrow[v] = (vi)((vu16)-sums << 7);
            starts[group].wide[v] = vi_dot_words((vi)sums, (vi)((vi16){0} - 128));
        }
}

// The 16-bit sums of a group take the registers, so the 32-bit `totals` stay in memory.
// Sums start from `row_starts` if the inputs are the signed operand, and otherwise from the panel's `start`.
BM_INLINE void sum_group(const uint8_t *input, const uint8_t *weights, const group_start *start,
                         const uint8_t *row_starts, bool signed_inputs, bool is_long, int rows, vi (*totals)[VECTORS]) {
    const int vectors = VECTORS;
    vi sums[ROWS][VECTORS];
    if (is_long) FOR_EACH_SUM sums[row][v] = (vi)((vu)totals[row][v] + (vu)start->wide[v]);
    BM_UNROLLED (step, GROUP_STEPS) {
        vi columns[VECTORS];
        BM_UNROLLED (v, VECTORS) columns[v] = vi_load_once(weights + step * STEP_BYTES + v * VECTOR_BYTES);
        BM_UNROLLED (row, rows) {
            const vi inputs = vi_load_splat(input + row * BM_BYTE_GROUP + 4 * step);
            BM_UNROLLED (v, VECTORS) {
                const vi pairs = signed_inputs ? vi_pairs(columns[v], inputs) : vi_pairs(inputs, columns[v]);
                sums[row][v] = is_long         ? vi_dot(sums[row][v], pairs, word_ones())
                               : step          ? vi_add_i16(sums[row][v], pairs)
                               : signed_inputs ? vi_add_i16(pairs, vi_load_splat(row_starts + 4 * row))
                                               : vi_add_i16(pairs, start->narrow[v]);
            }
        }
    }
    FOR_EACH_SUM {
        if (!is_long) sums[row][v] = (vi)((vu)vi_dot_words(sums[row][v], word_ones()) + (vu)totals[row][v]);
        totals[row][v] = sums[row][v];
    }
}

// A long group of signed inputs may not even fit in bytes, so both operands go back to their true values as words.
BM_INLINE void sum_long_signed_group(const uint8_t *input, const uint8_t *weights, const int32_t *centres, int rows,
                                     vi (*totals)[VECTORS]) {
    const int vectors = VECTORS;
    typedef uint16_t group_words __attribute__((vector_size(BM_BYTE_GROUP)));
    group_words widened[2][ROWS];
    BM_UNROLLED (row, rows) {
        group_words bytes;
        memcpy(&bytes, input + row * BM_BYTE_GROUP, BM_BYTE_GROUP);
        const uint16_t centre = centres[row];
        BM_UNROLLED (odd, 2) widened[odd][row] = (((bytes >> 8 * odd) + centre) & 255) - centre;
    }
    const uint8_t *words = (const uint8_t *)widened;
    __asm__("" : "+r"(words) : "m"(widened)); // so that each broadcast is a load, and not a shuffle
    vi sums[ROWS][VECTORS];
    FOR_EACH_SUM sums[row][v] = totals[row][v];
    BM_UNROLLED (step, GROUP_STEPS)
        BM_UNROLLED (odd, 2) {
            vi columns[VECTORS];
            BM_UNROLLED (v, VECTORS) {
                const vu16 bytes = (vu16)vi_load(weights + step * STEP_BYTES + v * VECTOR_BYTES);
                columns[v] = (vi)((odd ? bytes >> 8 : bytes & 255) - 128);
            }
            BM_UNROLLED (row, rows) {
                const vi inputs = vi_load_splat(words + odd * INPUT_GROUP_BYTES + row * BM_BYTE_GROUP + 4 * step);
                BM_UNROLLED (v, VECTORS) sums[row][v] = vi_dot(sums[row][v], inputs, columns[v]);
            }
            BM_OPAQUE(weights);
        }
    FOR_EACH_SUM totals[row][v] = sums[row][v];
}

BM_INLINE void sum_in_groups(const tile *at, int rows, bool signed_inputs, vi (*totals)[VECTORS]) {
    const int vectors = VECTORS;
    FOR_EACH_SUM totals[row][v] = (vi){0};
    const tile local = *at;
    const uint8_t *input = local.input, *weights = local.weights;
    for (int64_t group = 0; group < local.groups; group++, input += INPUT_GROUP_BYTES, weights += GROUP_BYTES) {
        const group_start *start = signed_inputs ? NULL : local.starts + group;
        const uint8_t *row_starts = signed_inputs ? local.row_starts + 4 * ROWS * group : NULL;
        prefetch_share(&local, group);
        BM_OPAQUE(totals);
        BM_OPAQUE(input);
        if (__builtin_expect(local.long_groups[group], 0)) {
            BM_OPAQUE(weights); // or GCC computes the products that both branches share first, and spills them
            signed_inputs ? sum_long_signed_group(input, weights, local.centres, rows, totals)
                          : sum_group(input, weights, start, NULL, false, true, rows, totals);
        } else
            sum_group(input, weights, start, row_starts, signed_inputs, false, rows, totals);
    }
}

BM_NOINLINE void sum_tile(const tile *at, int rows, vi totals[][VECTORS]) {
#define EXACTLY(n) sum_exactly(at, n, totals)
#define IN_GROUPS(n) sum_in_groups(at, n, false, totals)
#define IN_SIGNED_GROUPS(n) sum_in_groups(at, n, true, totals)
    if (!HAS_BYTE_PAIRS)
        BM_WITH_CONSTANT(rows, ROWS, EXACTLY);
    else if (at->starts)
        BM_WITH_CONSTANT(rows, ROWS, IN_GROUPS);
    else
        BM_WITH_CONSTANT(rows, ROWS, IN_SIGNED_GROUPS);
}

BM_INLINE vu field_of(const bm_gemm_job *job, bm_byte_field field, int64_t column) {
    return (vu)vi_load(job->columns.fields + field * job->columns.field_pitch + column);
}

// The totals are sums of (input - centre) * weight. `vectors` of the panel's exist.
BM_INLINE void finish_totals(const bm_gemm_job *job, const bm_quantized_tile *input, int64_t column, int vectors,
                             vi totals[][VECTORS]) {
    const int rows = ROWS;
    if (job->matrix->has_zero_points)
        for (int row = 0; row < input->rows; row++)
            BM_UNROLLED (v, vectors)
                totals[row][v] = (vi)((vu)totals[row][v] -
                                      field_of(job, BM_ZERO_POINT, column + v * LANES) * (uint32_t)input->sums[row]);
    vf values[ROWS][MOST_TILE_VECTORS], bias[VECTORS];
    BM_UNROLLED (v, vectors) bias[v] = job->outputs.bias ? vf_load(job->outputs.bias + column + v * LANES) : (vf){0};
    FOR_EACH_SUM {
        const int64_t at = column + v * LANES, own = row < input->rows ? row : 0;
        const vu offset = (vu)vi_splat(input->centres[own] - input->zero_points[own]);
        const vi sum = (vi)((vu)totals[own][v] + field_of(job, BM_WEIGHT_SUM, at) * offset);
        values[row][v] = vf_fma(vf_from_vi(sum), (vf)field_of(job, BM_SCALE, at) * input->scales[own], bias[v]);
    }
    const int last_lanes = bm_min(job->columns.count - column - (vectors - 1) * LANES, LANES);
    const tile_place place = {input->first_row * job->outputs.pitch + column, column, input->rows, last_lanes};
    finish_tile(&job->outputs, values, rows, vectors, place, true);
}

BM_NOINLINE void finish(const bm_gemm_job *job, const bm_quantized_tile *input, int64_t column, vi totals[][VECTORS]) {
#define FINISH(n) finish_totals(job, input, column, n, totals)
    BM_WITH_CONSTANT(bm_min(bm_divide_up(job->columns.count - column, LANES), VECTORS), VECTORS, FINISH);
}

static void multiply(const bm_gemm_job *job) {
    const bm_matrix *matrix = job->matrix;
    const int64_t tile_bytes = bm_quantized_tile_bytes(matrix), long_groups_at = bm_long_groups_at(matrix);
    const int64_t row_starts_at = bm_row_starts_at(matrix), tiles = bm_divide_up(job->rows.count, ROWS);
    const int64_t share = bm_round_up(bm_divide_up(GROUP_BYTES, bm_max(tiles, 2)), FETCH_BYTES);
    for (int64_t column = 0; column < job->columns.count; column += PANEL_WIDTH) {
        tile at = {.weights = job->columns.weights + column * matrix->column_bytes,
                   .groups = matrix->column_bytes / BM_BYTE_GROUP};
        if (HAS_BYTE_PAIRS && !matrix->unsigned_weights)
            find_group_starts(at.weights, at.groups, job->scratch), at.starts = job->scratch;
        for (int64_t index = 0; index < tiles; index++) {
            const bm_quantized_tile *input = (const bm_quantized_tile *)(job->rows.first + index * tile_bytes);
            at.input = input->bytes, at.centres = input->centres;
            at.row_starts = input->bytes + row_starts_at, at.long_groups = input->bytes + long_groups_at;
            at.prefetch_step = index * share < GROUP_BYTES ? share : 0;
            at.prefetch = at.weights + at.groups * (GROUP_BYTES + index * at.prefetch_step);
            prefetch_outputs(&job->outputs, input->first_row * job->outputs.pitch + column, ROWS, VECTORS);
            vi totals[ROWS][VECTORS];
            sum_tile(&at, input->rows, totals);
            finish(job, input, column, totals);
        }
    }
}

static double lay_out(bm_matrix *matrix) {
    if (matrix->has_segments || matrix->groups > 1) return BM_UNSUITED;
    matrix->column_unit = PANEL_WIDTH;
    matrix->fields = BM_BYTE_FIELDS;
    matrix->column_bytes = bm_round_up(matrix->depth, BM_BYTE_GROUP);
    // A rotated row of floats, or what the 16-bit sums of a panel start from.
    matrix->scratch_bytes = bm_max(4 * bm_round_up(matrix->depth, BM_BYTE_ROW_UNIT),
                                   matrix->column_bytes / BM_BYTE_GROUP * sizeof(group_start));
    return (matrix->depth / 4 + 4.0) * bm_divide_up(matrix->columns, LANES);
}

const bm_gemm_kernel BM_FOR_THIS_ISA(bm_gemm_bytes) = {
    "gemm_i8",           BM_ISA_NUMBER, ROWS, PANEL_WIDTH, lay_out, bm_pack_bytes, BM_FOR_THIS_ISA(bm_quantize_rows),
    .multiply = multiply};
