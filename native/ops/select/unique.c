// Groups equal rows. A merge sort of the row numbers brings them together, and is stable, so that each group starts
// with the row that came first.
#include "base/operator.h"

// Negative, zero or positive. All NaNs are equal, and follow the numbers.
static int compare(const bm_unique_options *plan, const void *keys, int64_t left, int64_t right) {
    for (int64_t i = 0, order; i < plan->width; i++) {
        if (plan->dtype == BM_F64) {
            const double a = ((const double *)keys)[left * plan->width + i];
            const double b = ((const double *)keys)[right * plan->width + i];
            order = (a > b) - (a < b) + (a != a) - (b != b);
        } else {
            const int64_t a = ((const int64_t *)keys)[left * plan->width + i];
            const int64_t b = ((const int64_t *)keys)[right * plan->width + i];
            order = (a > b) - (a < b);
        }
        if (order) return order;
    }
    return 0;
}

// Sorts the row numbers back and forth between two arrays, and returns the one that has them in the end.
static int64_t *sorted_rows(const bm_unique_options *plan, const void *keys, int64_t *from, int64_t *to) {
    const int64_t rows = plan->rows;
    for (int64_t row = 0; row < rows; row++) from[row] = row;
    for (int64_t length = 1; length < rows; length *= 2) {
        for (int64_t start = 0; start < rows; start += 2 * length) {
            const int64_t middle = bm_min(start + length, rows), end = bm_min(middle + length, rows);
            for (int64_t at = start, left = start, right = middle; at < end; at++) {
                const bool is_left =
                    right == end || (left < middle && compare(plan, keys, from[left], from[right]) <= 0);
                to[at] = from[is_left ? left++ : right++];
            }
        }
        int64_t *const merged = to;
        to = from, from = merged;
    }
    return from;
}

static bm_status run(const void *fields, const bm_op_task *call) {
    const bm_unique_options *plan = fields;
    const int64_t rows = plan->rows;
    int64_t *firsts = (int64_t *)call->output + 1, *groups = firsts + rows, *sizes = groups + rows, count = 0;
    const int64_t *order = sorted_rows(plan, call->inputs[0], call->scratch, (int64_t *)call->scratch + rows);
    // At first, `groups` has the first row of each row's group.
    for (int64_t at = 0, first = 0; at < rows; at++) {
        if (!at || compare(plan, call->inputs[0], first, order[at])) first = order[at];
        groups[order[at]] = first;
    }
    for (int64_t at = 0; at < rows; at++) {
        const int64_t row = plan->sorted ? order[at] : at;
        if (groups[row] == row) firsts[count++] = row;
    }
    int64_t *numbers = call->scratch; // of the group that starts at each row
    for (int64_t group = 0; group < count; group++) numbers[firsts[group]] = group, sizes[group] = 0;
    for (int64_t row = 0; row < rows; row++) sizes[groups[row] = numbers[groups[row]]]++;
    *(int64_t *)call->output = count;
    return BM_OK;
}

BM_PLANNER(bm_unique_plan, bm_unique_options) {
    if (options->dtype != BM_F64 && options->dtype != BM_I64)
        return bm_fail(BM_INVALID, "unique takes 64 bits, not type %d", options->dtype);
    const double work = options->rows * (64.0 + 16.0 * options->width) * (64 - __builtin_clzll(options->rows + 1));
    const bm_operator op = {.start = run, .work = work, .scratch_bytes = 2 * options->rows * sizeof(int64_t)};
    return bm_plan_operator(&op, options, sizeof *options, created);
}
