// Embedding bags, which pick rows of a table and reduce each bag of them to one row. A strip of one bag's result stays
// in registers, while the rows of the indices that come next are prefetched.
#include "base/offsets.h"
#include "base/operator.h"
#include "simd/lanes.h"

#include <inttypes.h>
#include <math.h>

enum {
    STRIP_VECTORS = 8,
    PREFETCH_ROWS = 48, // fewer leave a large table waiting for memory, and more slow a table that is in the cache
};

typedef struct {
    bm_bag_options options;
    int64_t row_bytes, bag_length; // the length is for bags without offsets
    const uint8_t *table;
    const int64_t *indices, *offsets; // `offsets` and `weights` may be NULL
    const float *weights;
    float *output;
} bag_job;

// Up to STRIP_VECTORS vectors of a row. They are read in `loads` of LANES units. A unit is one element or, at 4 bits, a
// byte with two. The last load may be partial, and then overlaps the one before, if any.
typedef struct {
    bm_row_format format;
    bool maximum;
    int loads, last_units;
    int64_t first_unit;
} strip;

BM_INLINE int unit_bytes(bm_row_format format) {
    return format == BM_ROWS_FLOAT32 ? 4 : format == BM_ROWS_FLOAT16 ? 2 : 1;
}

BM_INLINE int unit_elements(bm_row_format format) { return format == BM_ROWS_4_BITS ? 2 : 1; }

BM_INLINE int unit_of(int load, strip shape) {
    return load < shape.loads - 1 || !load ? load * LANES : (load - 1) * LANES + shape.last_units;
}

// Compilers make one widening load of this. A masked load would also fetch the cache lines that its unused bytes lie
// in.
BM_INLINE vi load_codes(const uint8_t *from) {
    vi codes = {0};
    BM_UNROLLED (lane, LANES) codes[lane] = from[lane];
    return codes;
}

// Adds one row, or takes its maximum with the totals. At 4 bits, they hold the even and the odd elements apart.
BM_INLINE void take_row(const uint8_t *units, const uint8_t *row_end, vf weight, vf *totals, strip shape) {
    vf scale = {0}, bias = {0};
    if (shape.format == BM_ROWS_8_BITS) scale = (vf)vi_load_splat(row_end - 8), bias = (vf)vi_load_splat(row_end - 4);
    if (shape.format == BM_ROWS_4_BITS) {
        const vi halves = vi_load_splat(row_end - 4);
        const vf both = vf_load_halves(&halves);
        scale = vf_splat(both[0]), bias = vf_splat(both[1]);
    }
    BM_UNROLLED (load, shape.loads) {
        const uint8_t *from = units + unit_of(load, shape) * unit_bytes(shape.format);
        vi part = {0};
        if (shape.loads == 1) part = vi_load_bytes(from, shape.last_units * unit_bytes(shape.format));
        BM_UNROLLED (half, unit_elements(shape.format)) {
            vf x;
            if (shape.format == BM_ROWS_FLOAT32) {
                x = shape.loads == 1 ? (vf)part : vf_load(from);
            } else if (shape.format == BM_ROWS_FLOAT16) {
                x = shape.loads == 1 ? vf_load_halves(&part) : vf_load_halves(from);
            } else {
                vi codes = shape.loads == 1 ? vi_widen_u8(part) : load_codes(from);
                if (shape.format == BM_ROWS_4_BITS) codes = half ? codes >> 4 : codes & 15;
                x = vf_fma(vf_from_vi(codes), scale, bias);
            }
            vf *total = &totals[load * unit_elements(shape.format) + half];
            *total = shape.maximum ? vf_maximum(*total, weight * x) : vf_fma(weight, x, *total);
        }
    }
}

// The low (0) or the high (1) half of the lanes of each, interleaved.
BM_INLINE vf interleave(vf even, vf odd, int half) {
    const vi sources = (vi_lane_numbers() >> 1) + half * LANES / 2;
    return (vf)vi_select((vi_lane_numbers() & 1) != 0, vi_permute((vi)odd, sources), vi_permute((vi)even, sources));
}

BM_INLINE void store_strip(const vf *results, float *output, int64_t width, strip shape) {
    BM_UNROLLED (load, shape.loads) {
        const int64_t at = (shape.first_unit + unit_of(load, shape)) * unit_elements(shape.format);
        if (shape.format == BM_ROWS_4_BITS) {
            BM_UNROLLED (half, 2)
                if (at + half * LANES < width)
                    vf_store_within(output, at + half * LANES, width,
                                    interleave(results[2 * load], results[2 * load + 1], half));
        } else if (shape.loads == 1) {
            vf_store_lanes(output + at, results[load], shape.last_units);
        } else {
            vf_store(output + at, results[load]);
        }
    }
}

// The index is not checked yet, but a prefetch never faults.
BM_INLINE void prefetch_row(const uint8_t *units, int64_t index, int64_t row_bytes, int64_t last_byte, strip shape) {
    const uintptr_t start = (uintptr_t)units + (uintptr_t)index * row_bytes;
    BM_UNROLLED (line, bm_divide_up(shape.loads * LANES * unit_bytes(shape.format), BM_CACHE_LINE))
        __builtin_prefetch((const void *)(start + line * BM_CACHE_LINE));
    __builtin_prefetch((const void *)(start + last_byte));
}

// False at an index outside the table, or at an offset that goes back or past the indices. It follows neither.
BM_INLINE bool reduce_strip(const bag_job *job, int64_t bag, int64_t end_bag, strip shape) {
    static const float one = 1.0f;
    const bm_bag_options options = job->options;
    const int vectors = shape.loads * unit_elements(shape.format);
    const int64_t *indices = job->indices, *offsets = job->offsets;
    const int64_t row_bytes = job->row_bytes, skipped = shape.first_unit * unit_bytes(shape.format);
    const int64_t strip_bytes = ((shape.loads - 1) * LANES + shape.last_units) * unit_bytes(shape.format);
    const int64_t last_byte = (shape.format >= BM_ROWS_8_BITS ? row_bytes - skipped : strip_bytes) - 1;
    const uint8_t *units = job->table + skipped;
    const int weight_step = job->weights != NULL;

    int64_t at = bag * job->bag_length;
    if (offsets && !bm_read_offset(offsets + bag, 0, options.indices, &at)) return false;
    const float *weight = job->weights ? job->weights + at : &one;
    for (; bag < end_bag; bag++) {
        int64_t end = at + job->bag_length;
        if (offsets && !bm_read_offset(offsets + bag + 1, at, options.indices, &end)) return false;
        const int64_t length = end - at;
        vf totals[STRIP_VECTORS];
        BM_UNROLLED (v, vectors) totals[v] = vf_splat(!length ? options.pad_value : shape.maximum ? -INFINITY : -0.0f);
#pragma GCC unroll 1
        for (; at < end; at++, weight += weight_step) {
            prefetch_row(units, indices[bm_min(at + PREFETCH_ROWS, options.indices - 1)], row_bytes, last_byte, shape);
            uint64_t index = bm_read_once(indices + at);
            if (__builtin_expect(index >= (uint64_t)options.rows, false)) {
                index += options.rows;
                if (!options.wraps || index >= (uint64_t)options.rows) return false;
            }
            const uint8_t *row = units + index * row_bytes;
            take_row(row, row + last_byte + 1, vf_splat(*weight), totals, shape);
        }
        if (length && shape.maximum) {
            BM_UNROLLED (v, vectors) totals[v] += 0.0f; // turns -0 into +0
        } else if (length && options.mode == BM_AVERAGE) {
            BM_UNROLLED (v, vectors) totals[v] *= 1.0f / length;
        }
        store_strip(totals, job->output + bag * options.width, options.width, shape);
    }
    return true;
}

// Rows of several strips go one bag at a time, so that each row is fetched from memory once.
BM_INLINE bool reduce_as(const bag_job *job, int64_t first, int64_t end, bm_row_format format, bool maximum) {
    const int most_loads = STRIP_VECTORS / unit_elements(format);
    const int64_t units = bm_divide_up(job->options.width, unit_elements(format));
    const int64_t bags = units > most_loads * LANES ? 1 : end - first;
    bool in_range = true;
    for (int64_t bag = first; bag < end && in_range; bag += bags) {
        for (int64_t unit = 0; unit < units && in_range; unit += most_loads * LANES) {
            const int count = bm_min(units - unit, most_loads * LANES);
#define STRIP(n)                                                                                                       \
    in_range = reduce_strip(job, bag, bag + bags, (strip){format, maximum, n, count - (n - 1) * LANES, unit})
            BM_WITH_CONSTANT(bm_divide_up(count, LANES), most_loads, STRIP);
        }
    }
    return in_range;
}

BM_INLINE void reduce_bags(const bag_job *plan, const bm_op_task *task, bm_row_format format) {
    const bm_bag_options *options = &plan->options;
    bag_job job = *plan;
    job.table = task->inputs[0], job.indices = task->inputs[1], job.output = task->output;
    if (options->has_offsets) job.offsets = task->inputs[2];
    if (options->has_weights) job.weights = task->inputs[2 + options->has_offsets];
    if ((job.offsets && !bm_offsets_span(job.offsets, options->bags, options->indices)) ||
        !(options->mode == BM_MAX ? reduce_as(&job, task->first, task->end, format, true)
                                  : reduce_as(&job, task->first, task->end, format, false)))
        *task->refused = true;
}

static void floats(const void *plan, const bm_op_task *task) { reduce_bags(plan, task, BM_ROWS_FLOAT32); }
static void halves(const void *plan, const bm_op_task *task) { reduce_bags(plan, task, BM_ROWS_FLOAT16); }
static void bytes(const void *plan, const bm_op_task *task) { reduce_bags(plan, task, BM_ROWS_8_BITS); }
static void nibbles(const void *plan, const bm_op_task *task) { reduce_bags(plan, task, BM_ROWS_4_BITS); }

static bm_status check(const void *fields, const bm_op_task *call) {
    const bm_bag_options *options = &((const bag_job *)fields)->options;
    if (options->has_offsets && bm_check_offsets(call->inputs[2], options->bags, options->indices, "indices"))
        return BM_INVALID;
    const int64_t *indices = call->inputs[1], lowest = options->wraps ? -options->rows : 0;
    for (int64_t at = 0; at < options->indices; at++)
        if (indices[at] < lowest || indices[at] >= options->rows)
            return bm_fail(BM_INVALID, "indices[%" PRId64 "] is %" PRId64 "; it must be from %" PRId64 " to %" PRId64,
                           at, indices[at], lowest, options->rows - 1);
    return BM_OK;
}

BM_PLANNER(bm_bag_plan, bm_bag_options) {
    if ((unsigned)options->format > BM_ROWS_4_BITS) return bm_fail(BM_INVALID, "no row format %d", options->format);
    if ((unsigned)options->mode > BM_MAX) return bm_fail(BM_INVALID, "a bag has no mode %d", options->mode);
    const int64_t width = options->width, row_bytes[] = {4 * width, 2 * width, width + 8, (width + 1) / 2 + 4};
    const bag_job plan = {*options, row_bytes[options->format],
                          .bag_length = options->indices / bm_max(options->bags, 1)};
    bm_operator op = {.check = check, .units = width ? options->bags : 0};
    op.task = (bm_op_function *[]){floats, halves, bytes, nibbles}[options->format];
    // However narrow a row is, it takes a cache line to fetch.
    op.work = (double)(options->indices + options->bags) * (width + BM_CACHE_LINE);
    op.cycles = op.work / 10;
    return bm_plan_operator(&op, &plan, sizeof plan, created);
}
