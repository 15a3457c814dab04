// Reduces each run of rows to one row. A strip of one sequence's result stays in registers while the kernel walks that
// sequence's rows. Bags with consecutive indices would give the same bits, in up to half as much time again.
#include "base/offsets.h"
#include "base/operator.h"
#include "simd/simd.h"

#include <math.h>

enum { STRIP_VECTORS = 8, BLOCK_BYTES = 16 << 10, PREFETCH_ROWS = 4, PREFETCH_BYTES = 4096 };

// Up to STRIP_VECTORS vectors of a row, of which the last may be partial. It then overlaps the one before, if any.
typedef struct {
    int vectors, last_lanes;
    bool maximum;
} strip;

BM_INLINE int first_lane(int v, strip shape) {
    return v < shape.vectors - 1 ? v * LANES : (v - 1) * LANES + shape.last_lanes;
}

BM_INLINE vf load(const float *row, int v, strip shape) {
    return shape.vectors > 1 ? vf_load(row + first_lane(v, shape)) : vf_load_lanes(row, shape.last_lanes);
}

// Reduces `start` and the rows from `row` up to `stop`, and multiplies a sum by `factor`.
BM_INLINE void reduce_strip(const float *start, const float *row, const float *stop, int64_t width, float factor,
                            float *output, strip shape) {
    vf totals[STRIP_VECTORS];
    BM_UNROLLED (v, shape.vectors) totals[v] = load(start, v, shape);
    // The CPU's own prefetcher falls behind at the end of each sequence.
    const int64_t ahead = bm_max(PREFETCH_ROWS * width, PREFETCH_BYTES / 4);
#pragma GCC unroll 1
    for (; row < stop; row += width) {
        BM_UNROLLED (line, bm_divide_up(shape.vectors * VECTOR_BYTES, BM_CACHE_LINE))
            __builtin_prefetch((const uint8_t *)(row + ahead) + line * BM_CACHE_LINE);
        BM_UNROLLED (v, shape.vectors)
            totals[v] = shape.maximum ? vf_maximum(totals[v], load(row, v, shape)) : totals[v] + load(row, v, shape);
    }
    BM_UNROLLED (v, shape.vectors) {
        const vf result = shape.maximum ? totals[v] + 0.0f : totals[v] * factor; // adding turns -0 into +0
        if (shape.vectors > 1)
            vf_store(output + first_lane(v, shape), result);
        else
            vf_store_lanes(output, result, shape.last_lanes);
    }
}

BM_INLINE float factor_for(bm_sequence_mode mode, float rows) {
    return mode == BM_AVERAGE ? 1.0f / rows : mode == BM_SQRT ? 1.0f / sqrtf(rows) : 1.0f;
}

// Narrows a sequence's rows to those that its mode reduces. An empty sequence gets its output here, and gives false.
BM_INLINE bool select_rows(const bm_sequence_pool_options *options, int64_t *first, int64_t *end, float *output) {
    if (__builtin_expect(*first == *end, false)) {
        for (int64_t column = 0; column < options->width; column += LANES)
            vf_store_lanes(output + column, vf_splat(options->pad_value), bm_min(LANES, options->width - column));
        return false;
    }
    if (options->mode == BM_LAST) *first = *end - 1;
    if (options->mode == BM_FIRST) *end = *first + 1;
    return true;
}

// `offset` is offsets[0], already read and checked.
BM_INLINE bool reduce_narrow(bm_sequence_pool_options options, const float *x, int64_t offset, const int64_t *offsets,
                             int64_t sequences, float *output, strip shape) {
    const int64_t width = options.width;
    for (const int64_t *last = offsets + sequences; offsets < last; output += width) {
        int64_t first = offset;
        if (!bm_read_offset(++offsets, first, options.rows, &offset)) return false;
        int64_t end = offset;
        if (!select_rows(&options, &first, &end, output)) continue;
        const float *start = x + first * width;
        reduce_strip(start, start + width, x + end * width, width, factor_for(options.mode, end - first), output,
                     shape);
    }
    return true;
}

// Rows of several strips go a few at a time, so that memory is still read nearly in order. The output carries the sums.
BM_INLINE bool reduce_wide(const bm_sequence_pool_options *options, const float *x, int64_t offset,
                           const int64_t *offsets, int64_t sequences, float *output, bool maximum) {
    const int64_t width = options->width, block_rows = bm_max(BLOCK_BYTES / (4 * width), 4);
    for (const int64_t *last = offsets + sequences; offsets < last; output += width) {
        int64_t first = offset;
        if (!bm_read_offset(++offsets, first, options->rows, &offset)) return false;
        int64_t end = offset;
        if (!select_rows(options, &first, &end, output)) continue;
        for (int64_t row = first; row < end; row += block_rows) {
            const int64_t stop = bm_min(row + block_rows, end);
            const float *start = row == first ? x + first * width : output, *rest = x + bm_max(row, first + 1) * width;
            const float factor = stop == end ? factor_for(options->mode, end - first) : 1.0f;
            for (int64_t column = 0; column < width; column += STRIP_VECTORS * LANES) {
                const int lanes = bm_min(width - column, STRIP_VECTORS * LANES);
#define STRIP(n)                                                                                                       \
    reduce_strip(start + column, rest + column, x + stop * width, width, factor, output + column,                      \
                 (strip){n, lanes - (n - 1) * LANES, maximum})
                BM_WITH_CONSTANT(bm_divide_up(lanes, LANES), STRIP_VECTORS, STRIP);
            }
        }
    }
    return true;
}

// `offsets` and `output` start at the first of these sequences. False at an offset that goes back or past the rows.
BM_INLINE bool reduce_by(const bm_sequence_pool_options *options, const float *x, const int64_t *offsets,
                         int64_t sequences, float *output, bool maximum) {
    const int64_t vectors = bm_divide_up(options->width, LANES);
    int64_t offset;
    if (!bm_read_offset(offsets, 0, options->rows, &offset)) return false;
#define NARROW(n)                                                                                                      \
    return reduce_narrow(*options, x, offset, offsets, sequences, output,                                              \
                         (strip){n, options->width - (n - 1) * LANES, maximum})
    BM_WITH_CONSTANT(vectors, STRIP_VECTORS, NARROW);
    return reduce_wide(options, x, offset, offsets, sequences, output, maximum);
}

static void pool_sequences(const void *fields, const bm_op_task *task) {
    const bm_sequence_pool_options *options = fields;
    const int64_t *offsets = task->inputs[1], count = task->end - task->first;
    float *output = (float *)task->output + task->first * options->width;
    if (!bm_offsets_span(offsets, options->sequences, options->rows) ||
        !(options->mode == BM_MAX ? reduce_by(options, task->inputs[0], offsets + task->first, count, output, true)
                                  : reduce_by(options, task->inputs[0], offsets + task->first, count, output, false)))
        *task->refused = true;
}

static bm_status check(const void *fields, const bm_op_task *call) {
    const bm_sequence_pool_options *options = fields;
    return bm_check_offsets(call->inputs[1], options->sequences, options->rows, "rows of x");
}

BM_PLANNER(bm_sequence_pool_plan, bm_sequence_pool_options) {
    if ((unsigned)options->mode > BM_LAST) return bm_fail(BM_INVALID, "sequence pooling has no mode %d", options->mode);
    const double work = (double)(options->rows + options->sequences) * options->width;
    const int64_t units = options->width ? options->sequences : 0;
    const bm_operator op = {.task = pool_sequences, .check = check, .units = units, .cycles = work / 6, .work = work};
    return bm_plan_operator(&op, options, sizeof *options, created);
}
