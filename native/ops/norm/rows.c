// Normalizes each row of a float matrix on its own.
#include "base/operator.h"
#include "simd/lanes.h"

#include <math.h>

enum {
    SUMS = 32, // partial sums of a row, on every CPU
    // Each pass takes a few rows, because one row's passes wait for each other's totals. Their sums fill half the
    // registers.
    TOGETHER = VECTOR_REGISTERS / 2 / (SUMS / LANES),
};

typedef enum { VALUES, SIZES, SQUARES } term_kind;

BM_INLINE vf add_term(vf sum, vf value, term_kind kind) {
    return kind == SQUARES ? vf_fma(value, value, sum) : sum + (kind == SIZES ? (vf)((vi)value & INT32_MAX) : value);
}

// For each row, the sum of a term of each x - centre.
BM_INLINE void sum_rows(const float *x, int64_t width, int rows, const vf *centres, term_kind kind, float *totals) {
    vf sums[TOGETHER][SUMS / LANES];
#define FOR_EACH_SUM                                                                                                   \
    BM_UNROLLED (i, SUMS / LANES)                                                                                      \
        BM_UNROLLED (row, rows)
#define ADD(values) sums[row][i] = add_term(sums[row][i], kind == VALUES ? (values) : (values) - centres[row], kind)
    FOR_EACH_SUM sums[row][i] = (vf){0};
    int64_t at = 0;
    for (; at + SUMS <= width; at += SUMS) FOR_EACH_SUM ADD(vf_load(x + row * width + at + i * LANES));
    if (at < width) FOR_EACH_SUM ADD(vf_load_or(x + row * width, at + i * LANES, width, centres[row]));
    BM_UNROLLED (row, rows) totals[row] = vf_fold_sums(sums[row], SUMS)[0];
}

// What a centred row is multiplied by.
BM_INLINE float factor_of(const bm_norm_options *options, float total) {
    if (options->kind == BM_NORM_L1) return total ? 1 / total : 0;
    if (options->kind == BM_NORM_L2) return total ? 1 / sqrtf(total) : 0;
    return 1 / sqrtf(total / options->width + options->epsilon);
}

BM_INLINE void normalize_rows(const bm_norm_options *options, const float *x, const float *gain, const float *bias,
                              float *y, int rows) {
    const int64_t width = options->width;
    vf centres[TOGETHER] = {0}, factors[TOGETHER];
    float totals[TOGETHER];
    if (options->kind == BM_NORM_LAYER) {
        sum_rows(x, width, rows, centres, VALUES, totals);
        BM_UNROLLED (row, rows) centres[row] = vf_splat(totals[row] / width);
    }
    if (options->kind == BM_NORM_L1)
        sum_rows(x, width, rows, centres, SIZES, totals);
    else
        sum_rows(x, width, rows, centres, SQUARES, totals);
    BM_UNROLLED (row, rows) factors[row] = vf_splat(factor_of(options, totals[row]));
    for (int64_t at = 0; at < width; at += LANES) {
        // Multiplying by 1 and adding -0 change nothing.
        const vf gains = gain ? vf_load_or(gain, at, width, (vf){0}) : vf_splat(1);
        const vf biases = bias ? vf_load_or(bias, at, width, (vf){0}) : vf_splat(-0.0f);
        vf values[TOGETHER];
        BM_UNROLLED (row, rows) values[row] = vf_load_or(x + row * width, at, width, (vf){0});
        BM_UNROLLED (row, rows)
            vf_store_within(y + row * width, at, width, (values[row] - centres[row]) * factors[row] * gains + biases);
    }
}

static void normalize(const void *fields, const bm_op_task *task) {
    const bm_norm_options options = *(const bm_norm_options *)fields; // a copy, which no store to y can change
    const float *x = task->inputs[0], *gain = options.has_gain ? task->inputs[1] : NULL;
    const float *bias = options.has_bias ? task->inputs[1 + options.has_gain] : NULL;
    float *y = task->output;
    int64_t row = task->first;
    for (const int64_t last = task->end - TOGETHER; row <= last; row += TOGETHER)
        normalize_rows(&options, x + row * options.width, gain, bias, y + row * options.width, TOGETHER);
    for (; row < task->end; row++)
        normalize_rows(&options, x + row * options.width, gain, bias, y + row * options.width, 1);
}

BM_PLANNER(bm_norm_plan, bm_norm_options) {
    const double elements = (double)options->rows * options->width;
    const bm_operator op = {
        .task = normalize, .units = elements ? options->rows : 0, .cycles = elements / 2, .work = 4 * elements};
    return bm_plan_operator(&op, options, sizeof *options, created);
}
