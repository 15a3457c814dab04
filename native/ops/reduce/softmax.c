// Softmax and its logarithm. Element i of a row goes to partial sum i % SUMS, and `vf_fold_sums` adds those up. A row
// that shares its vector with others is folded by the same tree, less the rounds that would only add zeros.
#include "base/operator.h"
#include "simd/float_functions.h"
#include "simd/lanes.h"

enum { SUMS = 16, SUM_VECTORS = SUMS / LANES };

// exp(x - top) in the lanes that are `wanted`, and zero in the others. Those compute exp(0), as an underflow is slow.
BM_INLINE vf powers_of(vf x, vf top, vi wanted) { return (vf)((vi)vf_exp((vf)((vi)(x - top) & wanted)) & wanted); }

// The logarithm of the sum of the powers. The highest element's power, which is 1, is left out of `lower` and of the
// sum, so that a result near zero keeps its digits.
BM_INLINE vf log_of_sum(vf lower, vf ties) { return vf_log1p(ties - 1.0f + lower); }

// Not `x != top`: an infinite top must count as lower, so that its NaN reaches the sum and spoils the whole row.
BM_INLINE vi is_lower(vf x, vf top) { return x - top != 0.0f; }

BM_INLINE vf ones_where(vi mask) { return (vf)((vi)vf_splat(1.0f) & mask); }

BM_INLINE void long_row(bool logarithm, const float *x, float *y, int64_t width) {
    vf tops[4] = {vf_load(x), vf_load(x), vf_load(x), vf_load(x + width - LANES)};
    int64_t at = 0;
    for (; at + 4 * LANES <= width; at += 4 * LANES)
        BM_UNROLLED (i, 4) tops[i] = vf_max(vf_load(x + at + i * LANES), tops[i]);
    for (; at + LANES <= width; at += LANES) tops[0] = vf_max(vf_load(x + at), tops[0]);
    const vf top = vf_highest(vf_max(vf_max(tops[0], tops[1]), vf_max(tops[2], tops[3])));

    vf sums[SUM_VECTORS] = {0}, ties[SUM_VECTORS] = {0};
    for (int64_t first = 0; first < width; first += SUMS) {
        BM_UNROLLED (i, SUM_VECTORS) {
            if ((at = first + i * LANES) >= width) break;
            const vf values = vf_load_or(x, at, width, top);
            const vi within = vi_lane_numbers() < (int32_t)bm_min(width - at, LANES);
            const vf powers = powers_of(values, top, logarithm ? is_lower(values, top) : within);
            sums[i] += powers;
            if (logarithm)
                ties[i] += ones_where((values == top) & within);
            else
                vf_store_within(y, at, width, powers);
        }
    }
    const vf total = vf_fold_sums(sums, SUMS);
    const vf last = logarithm ? log_of_sum(total, vf_fold_sums(ties, SUMS)) : 1.0f / total;
    for (at = 0; at < width; at += LANES) {
        const vf values = vf_load_or(logarithm ? x : y, at, width, (vf){0});
        vf_store_within(y, at, width, logarithm ? values - top - last : values * last);
    }
}

BM_INLINE vf sum_of_each(vf values, int pitch) {
    BM_UNROLLED (round, bm_log2(pitch)) values += vf_swap_lanes(values, pitch >> (round + 1));
    return values;
}

// Each row gets `pitch` lanes, a power of two, so that one vector holds several rows.
BM_INLINE void short_rows(bool logarithm, const float *x, float *y, int64_t rows, int width, int pitch) {
    const int64_t count = rows * width;
    const vi lane = vi_lane_numbers(), within = lane % pitch < width;
    const vi spread = (lane / pitch * width + lane % pitch) % LANES;
    const vi joined = (lane / width * pitch + lane % width) % LANES;
    const int step = LANES / pitch * width;
    for (int64_t at = 0; at < count; at += step) {
        const vf loaded = (vf)vi_permute((vi)vf_load_or(x, at, count, (vf){0}), spread);
        const vf values = vf_select(within, loaded, vf_splat(-INFINITY));
        vf top = values;
        BM_UNROLLED (round, bm_log2(pitch)) top = vf_max(top, vf_swap_lanes(top, 1 << round));
        const vf powers = powers_of(values, top, logarithm ? within & is_lower(values, top) : within);
        const vf total = sum_of_each(powers, pitch);
        const vf result = logarithm ? values - top - log_of_sum(total, sum_of_each(ones_where(values == top), pitch))
                                    : powers * (1.0f / total);
        vf_store_within(y, at, count, (vf)vi_permute((vi)result, joined)); // the next round writes over any excess
    }
}

BM_INLINE void any_rows(const bm_softmax_options *options, const bm_op_task *task, bool logarithm) {
    const int64_t width = options->width, rows = task->end - task->first;
    const float *x = (const float *)task->inputs[0] + task->first * width;
    float *y = (float *)task->output + task->first * width;
    if (width > LANES)
        for (int64_t row = 0; row < rows; row++) long_row(logarithm, x + row * width, y + row * width, width);
    else if (width <= 2)
        short_rows(logarithm, x, y, rows, width, 2);
    else if (width <= 4)
        short_rows(logarithm, x, y, rows, width, 4);
    else if (width <= 8)
        short_rows(logarithm, x, y, rows, width, bm_min(8, LANES));
    else
        short_rows(logarithm, x, y, rows, width, LANES);
}

static void softmax(const void *fields, const bm_op_task *task) { any_rows(fields, task, false); }
static void log_softmax(const void *fields, const bm_op_task *task) { any_rows(fields, task, true); }

BM_PLANNER(bm_softmax_plan, bm_softmax_options) {
    const double elements = (double)options->rows * options->width;
    bm_operator op = {.units = elements ? options->rows : 0, .cycles = 2 * elements, .work = 16 * elements};
    op.task = options->logarithm ? log_softmax : softmax;
    return bm_plan_operator(&op, options, sizeof *options, created);
}
