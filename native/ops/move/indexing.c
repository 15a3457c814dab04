// Gathers and scatters. The indices are data, so they are checked here.
// A scatter goes through its positions in order, which settles what repeated indices do.
#include "base/dtype.h"
#include "base/offsets.h"
#include "ops/operator.h"
#include "ops/reduce/combine.h"

#include <inttypes.h>
#include <string.h>

// Reads an index once, and counts a negative one back from `limit`.
BM_INLINE bool read_index(const void *indices, bm_dtype dtype, int64_t at, int64_t limit, int64_t *place) {
    const int64_t index =
        dtype == BM_I64 ? bm_read_once((const int64_t *)indices + at) : ((const volatile int32_t *)indices)[at];
    *place = index < 0 ? index + limit : index;
    if ((uint64_t)*place < (uint64_t)limit) return true;
    bm_fail(BM_INVALID, "index %" PRId64 " is outside an axis of %" PRId64, index, limit);
    return false;
}

typedef struct {
    bm_indexing indexing;
    int64_t positions, elements;
    bool scatters, combines;
    bm_reduction kind;
} indexing_plan;

BM_INLINE void move(uint8_t *to, const uint8_t *from, int64_t bytes) {
    // A call would cost more than one element does.
    if (bytes == 4)
        memcpy(to, from, 4);
    else if (bytes == 8)
        memcpy(to, from, 8);
    else if (bytes == 1)
        *to = *from;
    else
        memcpy(to, from, bytes);
}

static bm_status run(const void *fields, const bm_op_task *call) {
    const indexing_plan plan = *(const indexing_plan *)fields;
    const void *const *inputs = call->inputs;
    uint8_t *output = call->output;
    const bm_indexing *at = &plan.indexing;
    const int64_t size = bm_dtype_bytes(at->dtype), bytes = at->unit * size, last = at->rank - 1;
    if (plan.scatters && plan.elements && output != inputs[0]) memcpy(output, inputs[0], plan.elements * size);
    int64_t counters[BM_MAX_RANK] = {0}, start = 0, next = 0;
    for (int64_t position = 0; position < plan.positions;) {
        for (int64_t column = 0; column < at->shape[last]; column++, position++) {
            int64_t offset = start + column * at->strides[last];
            for (int i = 0; i < at->depth; i++, next++) {
                int64_t index;
                if (!read_index(inputs[1], at->index_dtype, next, at->limits[i], &index)) return BM_INVALID;
                offset += index * at->index_strides[i];
            }
            if (!bytes) continue;
            if (!plan.scatters) {
                move(output + position * bytes, (const uint8_t *)inputs[0] + offset * size, bytes);
                continue;
            }
            const uint8_t *update = (const uint8_t *)inputs[2] + position * bytes;
            uint8_t *target = output + offset * size;
            if (plan.combines)
                bm_combine(plan.kind, at->dtype, target, update, target, at->unit);
            else
                move(target, update, bytes);
        }
        if (at->shares_indices) next = 0;
        for (int axis = last - 1; axis >= 0; axis--) {
            start += at->strides[axis];
            if (++counters[axis] < at->shape[axis]) break;
            start -= counters[axis] * at->strides[axis], counters[axis] = 0;
        }
    }
    return BM_OK;
}

static bm_status create(indexing_plan *plan, bm_plan **created) {
    const bm_indexing *at = &plan->indexing;
    if (at->index_dtype != BM_I64 && at->index_dtype != BM_I32)
        return bm_fail(BM_INVALID, "indices must be int64 or int32, not type %d", at->index_dtype);
    if (plan->combines && bm_check_reduction(plan->kind, at->dtype)) return BM_INVALID;
    plan->positions = 1;
    for (int axis = 0; axis < at->rank; axis++) plan->positions *= at->shape[axis];
    const double work = plan->positions * (32.0 * (at->depth + 1) + 4.0 * at->unit) + 4.0 * plan->elements;
    return bm_plan_operator(&(bm_operator){.start = run, .work = work}, plan, sizeof *plan, created);
}

bm_status bm_gather_at_plan(const bm_indexing *indexing, bm_plan **created) {
    return create(&(indexing_plan){.indexing = *indexing}, created);
}

bm_status bm_scatter_plan(const bm_indexing *indexing, int64_t elements, bool combines, bm_reduction kind,
                          bm_plan **created) {
    indexing_plan plan = {*indexing, .elements = elements, .scatters = true, .combines = combines, .kind = kind};
    return create(&plan, created);
}
