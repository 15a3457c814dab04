// Groups equal rows. Sorting the row numbers brings them together.
#include "base/operator.h"

#include <stdlib.h>

typedef struct {
    const void *keys;
    bm_dtype dtype;
    int64_t width;
} table;

// Negative, zero or positive. All NaNs are equal, and follow the numbers.
static int compare(const table *rows, int64_t left, int64_t right) {
    for (int64_t i = 0, order; i < rows->width; i++) {
        if (rows->dtype == BM_F64) {
            const double a = ((const double *)rows->keys)[left * rows->width + i];
            const double b = ((const double *)rows->keys)[right * rows->width + i];
            order = (a > b) - (a < b) + (a != a) - (b != b);
        } else {
            const int64_t a = ((const int64_t *)rows->keys)[left * rows->width + i];
            const int64_t b = ((const int64_t *)rows->keys)[right * rows->width + i];
            order = (a > b) - (a < b);
        }
        if (order) return order;
    }
    return 0;
}

// Equal rows keep their order, so that each group starts with the row that came first.
static int order_of(const void *left, const void *right, void *rows) {
    const int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return compare(rows, a, b) ?: (a > b) - (a < b);
}

static bm_status run(const void *fields, const bm_op_task *call) {
    const bm_unique_options *plan = fields;
    const int64_t rows = plan->rows;
    int64_t *firsts = (int64_t *)call->output + 1, *groups = firsts + rows, *sizes = groups + rows, count = 0;
    table keys = {call->inputs[0], plan->dtype, plan->width};
    int64_t *order = call->scratch;
    for (int64_t row = 0; row < rows; row++) order[row] = row;
    qsort_r(order, rows, sizeof *order, order_of, &keys);
    // At first, `groups` has the first row of each row's group.
    for (int64_t at = 0, first = 0; at < rows; at++) {
        if (!at || compare(&keys, first, order[at])) first = order[at];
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
    const size_t bytes = 2 * options->rows * sizeof(int64_t); // half of it stands for the copy that qsort_r allocates
    return bm_plan_operator(&(bm_operator){.start = run, .work = work, .scratch_bytes = bytes}, options,
                            sizeof *options, created);
}
