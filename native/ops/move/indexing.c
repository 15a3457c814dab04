// Gathers and scatters. The indices are data, so they are checked here.
// A scatter goes through its positions in order, which settles what repeated indices do.
#include "base/dtype.h"
#include "base/offsets.h"
#include "base/operator.h"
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

static int64_t count_positions(const bm_indexing *indexing) {
    int64_t positions = 1;
    for (int axis = 0; axis < indexing->rank; axis++) positions *= indexing->shape[axis];
    return positions;
}

// `bytes` are moved for each position.
BM_INLINE bm_status walk(const bm_indexing *at, const bm_op_task *call, int64_t bytes) {
    const void *const *inputs = call->inputs;
    uint8_t *output = call->output;
    const int64_t size = bm_dtype_bytes(at->dtype), last = at->rank - 1;
    if (at->scatters && at->elements && output != inputs[0]) memcpy(output, inputs[0], at->elements * size);
    int64_t counters[BM_MAX_RANK] = {0}, start = 0, next = 0;
    for (int64_t position = 0, positions = count_positions(at); position < positions;) {
        for (int64_t column = 0; column < at->shape[last]; column++, position++) {
            int64_t offset = start + column * at->strides[last];
            for (int i = 0; i < at->depth; i++, next++) {
                int64_t index;
                if (!read_index(inputs[1], at->index_dtype, next, at->limits[i], &index)) return BM_INVALID;
                offset += index * at->index_strides[i];
            }
            if (!bytes) continue;
            if (!at->scatters) {
                memcpy(output + position * bytes, (const uint8_t *)inputs[0] + offset * size, bytes);
                continue;
            }
            const uint8_t *update = (const uint8_t *)inputs[2] + position * bytes;
            uint8_t *target = output + offset * size;
            if (at->combines)
                bm_combine(at->kind, at->dtype, target, update, target, at->unit);
            else
                memcpy(target, update, bytes);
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

static bm_status run(const void *fields, const bm_op_task *call) {
    const bm_indexing at = *(const bm_indexing *)fields; // a copy, which no store to the output can change
    const int64_t bytes = at.unit * bm_dtype_bytes(at.dtype);
    // With a constant size, memcpy is one move. The usual gather also gets a loop that tests none of its options.
#define WALK(bytes) walk(&at, call, bytes)
    if (bytes == 4 && !at.scatters && at.depth == 1 && at.index_dtype == BM_I64) return WALK(4);
    return bytes == 4 ? WALK(4) : bytes == 8 ? WALK(8) : bytes == 1 ? WALK(1) : WALK(bytes);
}

BM_PLANNER(bm_indexing_plan, bm_indexing) {
    if (options->index_dtype != BM_I64 && options->index_dtype != BM_I32)
        return bm_fail(BM_INVALID, "indices must be int64 or int32, not type %d", options->index_dtype);
    if (options->combines && bm_check_reduction(options->kind, options->dtype)) return BM_INVALID;
    const double each = 32.0 * (options->depth + 1) + 4.0 * options->unit;
    const bm_operator op = {.start = run, .work = count_positions(options) * each + 4.0 * options->elements};
    return bm_plan_operator(&op, options, sizeof *options, created);
}
