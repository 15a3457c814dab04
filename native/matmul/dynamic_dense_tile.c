// The tiles of the dynamic int8 product: up to 6 quantized rows by one panel of weights, and the way back to floats.
// dynamic_dense.h has the packed layout, and says why the 16-bit sums are exact.
#include "matmul/dynamic_dense.h"
#include "simd/exponential.h"
#include "simd/lanes.h"

enum {
    ROWS = BM_DENSE_TILE_ROWS,
    VECTORS = VECTOR_REGISTERS == 32 ? 4 : 2,
    WIDTH = VECTORS * LANES,
    STEP_BYTES = VECTORS * VECTOR_BYTES,
    GROUP_STEPS = BM_DENSE_GROUP / 4,
    GROUP_BYTES = GROUP_STEPS * STEP_BYTES,
    INPUT_GROUP_BYTES = ROWS * BM_DENSE_GROUP,
};

#define FOR_EACH_SUM                                                                                                   \
    BM_UNROLLED (row, rows)                                                                                            \
        BM_UNROLLED (v, VECTORS)

typedef struct {
    float scale[WIDTH], bias[WIDTH];
    int32_t weight_sum[WIDTH];
    uint8_t weights[];
} panel;

// -128 times the sum of a group's weights: as wrapped 16-bit sums, and as 32-bit ones. A sum that starts from these
// multiplies the centred inputs.
typedef struct {
    vi narrow[VECTORS], wide[VECTORS];
} group_start;

typedef struct {
    const panel *panel;
    const uint8_t *input, *row_starts, *long_groups; // of the tile's rows
    const int32_t *centres;
    const group_start *starts; // NULL unless the tile takes 16-bit sums of signed weights
    int64_t groups;
    const uint8_t *prefetch; // weights that a later tile will need
    int64_t prefetch_step;   // bytes of them to fetch in each group
} tile;

BM_INLINE vi word_ones(void) { return vi_splat(0x10001); }

// The first tiles of a panel fetch the next one from memory between them, so that no tile waits for its weights.
BM_INLINE void prefetch_share(const tile *at, int64_t group) {
    BM_UNROLLED (line, GROUP_BYTES / BM_CACHE_LINE / 2)
        __builtin_prefetch(at->prefetch + group * at->prefetch_step + line * BM_CACHE_LINE, 0, 2);
}

// With a dot product of bytes this is all there is. Without one, it widens the even and the odd bytes to 16 bits.
BM_INLINE void sum_exactly(const tile *at, int rows, vi totals[][VECTORS]) {
    vi sums[ROWS][VECTORS];
    FOR_EACH_SUM sums[row][v] = (vi){0};
    const uint8_t *weights = at->panel->weights, *input = at->input;
    for (int64_t group = 0; group < at->groups; group++, input += INPUT_GROUP_BYTES, weights += GROUP_BYTES) {
        prefetch_share(at, group);
        BM_UNROLLED (step, GROUP_STEPS)
            BM_UNROLLED (odd, DOT_DEPTH == 4 ? 1 : 2) {
                vi columns[VECTORS];
                BM_UNROLLED (v, VECTORS) {
                    columns[v] = vi_load_once(weights + step * STEP_BYTES + v * VECTOR_BYTES);
                    if (DOT_DEPTH == 2) columns[v] = (vi)((vi16)((vu16)columns[v] << (odd ? 0 : 8)) >> 8);
                }
                BM_UNROLLED (row, rows) {
                    vi inputs = vi_load_splat(input + row * BM_DENSE_GROUP + 4 * step);
                    if (DOT_DEPTH == 2) inputs = (vi)(odd ? (vu16)inputs >> 8 : (vu16)inputs & 255);
                    BM_UNROLLED (v, VECTORS) sums[row][v] = vi_dot(sums[row][v], inputs, columns[v]);
                }
                BM_OPAQUE(input);
            }
    }
    FOR_EACH_SUM totals[row][v] = sums[row][v];
}

static void find_group_starts(const panel *panel, int64_t groups, group_start *starts) {
    for (int64_t group = 0; group < groups; group++)
        BM_UNROLLED (v, VECTORS) {
            const uint8_t *weights = panel->weights + group * GROUP_BYTES + v * VECTOR_BYTES;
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
    vi sums[ROWS][VECTORS];
    if (is_long) FOR_EACH_SUM sums[row][v] = (vi)((vu)totals[row][v] + (vu)start->wide[v]);
    BM_UNROLLED (step, GROUP_STEPS) {
        vi columns[VECTORS];
        BM_UNROLLED (v, VECTORS) columns[v] = vi_load_once(weights + step * STEP_BYTES + v * VECTOR_BYTES);
        BM_UNROLLED (row, rows) {
            const vi inputs = vi_load_splat(input + row * BM_DENSE_GROUP + 4 * step);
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
    typedef uint16_t group_words __attribute__((vector_size(BM_DENSE_GROUP)));
    group_words widened[2][ROWS];
    BM_UNROLLED (row, rows) {
        group_words bytes;
        memcpy(&bytes, input + row * BM_DENSE_GROUP, BM_DENSE_GROUP);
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
                const vi inputs = vi_load_splat(words + odd * INPUT_GROUP_BYTES + row * BM_DENSE_GROUP + 4 * step);
                BM_UNROLLED (v, VECTORS) sums[row][v] = vi_dot(sums[row][v], inputs, columns[v]);
            }
            BM_OPAQUE(weights);
        }
    FOR_EACH_SUM totals[row][v] = sums[row][v];
}

BM_INLINE void sum_in_groups(const tile *at, int rows, bool signed_inputs, vi (*totals)[VECTORS]) {
    FOR_EACH_SUM totals[row][v] = (vi){0};
    const tile local = *at;
    const uint8_t *input = local.input, *weights = local.panel->weights;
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

// The totals are sums of (input - centre) * weight. `columns` of the panel's outputs exist.
BM_INLINE void finish_rows(const bm_dense_job *job, const panel *panel, const bm_quantized_tile *input, int64_t column,
                           int columns, bm_activation activation, vi totals[][VECTORS]) {
    const int64_t outputs = job->layout->options.outputs, rows = input->rows;
    const float *residual = job->residual;
    float *output = job->output;
    for (int64_t row = 0, at = input->first_row * outputs + column; row < rows; row++, at += outputs) {
        const vu offset = (vu)vi_splat(input->centres[row] - input->zero_points[row]);
        const vf scale = vf_splat(input->scales[row]);
        BM_UNROLLED (v, VECTORS) {
            if (v * LANES >= columns) break;
            const vi sum = (vi)((vu)totals[row][v] + (vu)vi_load(panel->weight_sum + v * LANES) * offset);
            vf y = vf_fma(vf_from_vi(sum), vf_load(panel->scale + v * LANES) * scale, vf_load(panel->bias + v * LANES));
            if (activation == BM_GELU) y = vf_gelu(y);
            if (activation == BM_GELU_TANH) y = vf_gelu_tanh(y);
            if (residual) y += vf_load_or(residual + at, v * LANES, columns, vf_splat(0));
            vf_store_within(output + at, v * LANES, columns, y);
        }
    }
}

BM_NOINLINE void finish_tile(const bm_dense_job *job, const panel *panel, const bm_quantized_tile *input,
                             int64_t column, vi totals[][VECTORS]) {
    const bm_dynamic_dense_options *options = &job->layout->options;
    const int columns = bm_min(WIDTH, options->outputs - column);
    if (columns == WIDTH && options->activation == BM_NO_ACTIVATION)
        finish_rows(job, panel, input, column, WIDTH, BM_NO_ACTIVATION, totals);
    else if (columns == WIDTH && options->activation == BM_GELU)
        finish_rows(job, panel, input, column, WIDTH, BM_GELU, totals);
    else
        finish_rows(job, panel, input, column, columns, options->activation, totals);
}

BM_NOINLINE void subtract_zero_points(const bm_dense_layout *layout, const bm_quantized_tile *input, int64_t column,
                                      vi totals[][VECTORS]) {
    const uint8_t *zero_points = (const uint8_t *)layout + layout->zero_points_at + 4 * column;
    for (int64_t row = 0; row < input->rows; row++)
        BM_UNROLLED (v, VECTORS) {
            const vu excess = (vu)vi_load(zero_points + v * VECTOR_BYTES) * (uint32_t)input->sums[row];
            totals[row][v] = (vi)((vu)totals[row][v] - excess);
        }
}

// A tile's stores lie a row apart, which the hardware does not foresee.
BM_INLINE void prefetch_outputs(const bm_dense_job *job, const bm_quantized_tile *input, int64_t column) {
    const int64_t outputs = job->layout->options.outputs;
    for (int64_t row = 0, at = input->first_row * outputs + column; row < input->rows; row++, at += outputs)
        BM_UNROLLED (line, bm_divide_up(STEP_BYTES, BM_CACHE_LINE)) {
            __builtin_prefetch((const uint8_t *)(job->output + at) + line * BM_CACHE_LINE, 1);
            if (job->residual) __builtin_prefetch((const uint8_t *)(job->residual + at) + line * BM_CACHE_LINE);
        }
}

static void multiply(const bm_dense_job *job) {
    const bm_dense_layout *layout = job->layout;
    const int64_t tile_bytes = bm_quantized_tile_bytes(layout), long_groups_at = bm_long_groups_at(layout);
    const int64_t row_starts_at = bm_row_starts_at(layout);
    for (int64_t number = job->first_panel; number < job->end_panel; number++) {
        const uint8_t *start = (const uint8_t *)layout + layout->panels_at + number * layout->panel_bytes;
        tile at = {.panel = (const panel *)start, .groups = layout->groups};
        if (HAS_BYTE_PAIRS && !layout->unsigned_weights)
            find_group_starts(at.panel, at.groups, job->scratch), at.starts = job->scratch;
        for (int64_t index = 0; index < job->tile_count; index++) {
            const bm_quantized_tile *input = (const bm_quantized_tile *)(job->tiles + index * tile_bytes);
            at.input = input->bytes, at.centres = input->centres;
            at.row_starts = input->bytes + row_starts_at, at.long_groups = input->bytes + long_groups_at;
            at.prefetch_step = index < 2 ? GROUP_BYTES / 2 : 0;
            at.prefetch = start + layout->panel_bytes + offsetof(panel, weights) + index * at.groups * at.prefetch_step;
            prefetch_outputs(job, input, number * WIDTH);
            vi totals[ROWS][VECTORS];
            sum_tile(&at, input->rows, totals);
            if (layout->has_zero_points) subtract_zero_points(layout, input, number * WIDTH, totals);
            finish_tile(job, at.panel, input, number * WIDTH, totals);
        }
    }
}

const bm_dynamic_dense_kernels BM_FOR_THIS_ISA(bm_dynamic_dense) = {multiply};
