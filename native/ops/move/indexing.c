// Gathers and scatters in which each position has indices of its own. The indices are data, so they are checked here.
// A scatter goes through its positions in order, which settles what repeated indices do.
#include "base/dtype.h"
#include "base/plan.h"
#include "ops/reduce/combine.h"

#include <inttypes.h>
#include <string.h>

typedef struct {
    bm_plan base;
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

static bm_status run(const bm_plan *base, const void *const *inputs, void *output, void *scratch) {
    (void)scratch;
    const indexing_plan plan = *(const indexing_plan *)base;
    const bm_indexing *at = &plan.indexing;
    const int64_t size = bm_dtype_bytes(at->dtype), bytes = at->unit * size, last = at->rank - 1;
    if (plan.scatters && plan.elements && output != inputs[0]) memcpy(output, inputs[0], plan.elements * size);
    int64_t counters[BM_MAX_RANK] = {0}, start = 0, next = 0;
    for (int64_t position = 0; position < plan.positions;) {
        for (int64_t column = 0; column < at->shape[last]; column++, position++) {
            int64_t offset = start + column * at->strides[last];
            for (int i = 0; i < at->depth; i++, next++) {
                const int64_t index =
                    at->index_dtype == BM_I64 ? ((const int64_t *)inputs[1])[next] : ((const int32_t *)inputs[1])[next];
                if (index < -at->limits[i] || index >= at->limits[i])
                    return bm_fail(BM_INVALID, "index %" PRId64 " is outside an axis of %" PRId64, index,
                                   at->limits[i]);
                offset += (index < 0 ? index + at->limits[i] : index) * at->index_strides[i];
            }
            if (!bytes) continue;
            if (!plan.scatters) {
                move((uint8_t *)output + position * bytes, (const uint8_t *)inputs[0] + offset * size, bytes);
                continue;
            }
            const uint8_t *update = (const uint8_t *)inputs[2] + position * bytes;
            uint8_t *target = (uint8_t *)output + offset * size;
            if (plan.combines)
                bm_combine(plan.kind, at->dtype, target, update, target, at->unit);
            else
                move(target, update, bytes);
        }
        for (int axis = last - 1; axis >= 0; axis--) {
            start += at->strides[axis];
            if (++counters[axis] < at->shape[axis]) break;
            start -= counters[axis] * at->strides[axis], counters[axis] = 0;
        }
    }
    return BM_OK;
}

static bm_status create(indexing_plan fields, bm_plan **result) {
    const bm_indexing *at = &fields.indexing;
    if (at->index_dtype != BM_I64 && at->index_dtype != BM_I32)
        return bm_fail(BM_INVALID, "indices must be int64 or int32, not type %d", at->index_dtype);
    if (fields.combines && bm_check_reduction(fields.kind, at->dtype)) return BM_INVALID;
    indexing_plan *plan = bm_plan_create(sizeof *plan, run);
    if (!plan) return BM_NO_MEMORY;
    fields.base = plan->base, fields.positions = 1;
    for (int axis = 0; axis < at->rank; axis++) fields.positions *= at->shape[axis];
    fields.base.cost.work = fields.positions * (32.0 * (at->depth + 1) + 4.0 * at->unit) + 4.0 * fields.elements;
    *plan = fields;
    *result = &plan->base;
    return BM_OK;
}

bm_status bm_gather_at_plan(const bm_indexing *indexing, bm_plan **result) {
    return create((indexing_plan){.indexing = *indexing}, result);
}

bm_status bm_scatter_plan(const bm_indexing *indexing, int64_t elements, bool combines, bm_reduction kind,
                          bm_plan **result) {
    return create(
        (indexing_plan){
            .indexing = *indexing, .elements = elements, .scatters = true, .combines = combines, .kind = kind},
        result);
}
