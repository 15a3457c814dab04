// Counts the true elements of a mask, and then lists their places. The count is known between the two, so the list
// takes no more memory than it needs. Masks are mostly false, and are searched eight elements at a time.
#include "base/operator.h"

#include <string.h>

// The elements from `at` on as eight bytes, in each of which the lowest bit says whether it is true.
static uint64_t eight_flags(const uint8_t *mask, int64_t at, int64_t elements) {
    const uint64_t low_bits = UINT64_C(0x7f7f7f7f7f7f7f7f);
    uint64_t bytes = 0;
    if (elements - at >= 8)
        memcpy(&bytes, mask + at, 8);
    else
        memcpy(&bytes, mask + at, elements - at);
    return ((bytes | ((bytes & low_bits) + low_bits)) & ~low_bits) >> 7;
}

static bm_status count_true(const void *fields, const bm_op_task *call) {
    const int64_t elements = *(const int64_t *)fields;
    int64_t count = 0;
    for (int64_t at = 0; at < elements; at += 8) // the product adds all eight bytes into the highest
        count += eight_flags(call->inputs[0], at, elements) * UINT64_C(0x0101010101010101) >> 56;
    *(int64_t *)call->output = count;
    return BM_OK;
}

static bm_status list_true(const void *fields, const bm_op_task *call) {
    const bm_mask *plan = fields;
    const int last = plan->rank - 1;
    const int64_t elements = plan->elements, count = plan->count, width = plan->shape[last];
    int64_t *places = call->output, found = 0, row_start = 0, row[BM_MAX_RANK] = {0};
    for (int64_t at = 0; at < elements; at += 8)
        for (uint64_t flags = eight_flags(call->inputs[0], at, elements); flags && found < count; flags &= flags - 1) {
            const int64_t place = at + __builtin_ctzll(flags) / 8;
            if (place - row_start >= width) { // dividing is slow, so it is done once for each row
                row_start = place / width * width;
                for (int64_t axis = last - 1, rest = place / width; axis >= 0; rest /= plan->shape[axis--])
                    row[axis] = rest % plan->shape[axis];
            }
            for (int axis = 0; axis < last; axis++) places[axis * count + found] = row[axis];
            places[last * count + found++] = place - row_start;
        }
    return found == count ? BM_OK : bm_fail(BM_INVALID, "an input changed while the model was running");
}

BM_PLANNER(bm_count_true_plan, int64_t) {
    return bm_plan_operator(&(bm_operator){.start = count_true, .work = *options}, options, sizeof *options, created);
}

BM_PLANNER(bm_list_true_plan, bm_mask) {
    if (options->rank < 1 || options->rank > BM_MAX_RANK)
        return bm_fail(BM_INVALID, "a mask cannot have %d axes", options->rank);
    const bm_operator op = {.start = list_true, .work = options->elements + 16.0 * options->count * options->rank};
    return bm_plan_operator(&op, options, sizeof *options, created);
}
