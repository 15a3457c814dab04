// Reduces one axis, or gives every running result along it. A reduction may take its elements from a map, which then
// runs a few slices at a time into scratch that stays in the cache.
#include "ops/reduce/axis.h"

#include "base/dtype.h"
#include "base/plan.h"
#include "ops/map/runner.h"
#include "ops/reduce/combine.h"
#include "runtime/threads/thread_pool.h"

#include <math.h>
#include <string.h>

enum { GROUP_ELEMENTS = 4096 };

// A slice is one index into `outer`. A unit of work is a group of slices or, if there are `strips`, part of one.
typedef struct {
    bm_plan base;
    const bm_axis_kernels *kernels;
    bm_task run_task;
    bm_reduction kind;
    bm_axis axis;
    bm_map_runner source;
    bool reverse, exclusive;
    int64_t group, strips, units, tasks;
    int threads;
    size_t worker_bytes;
} axis_plan;

typedef struct {
    const axis_plan *plan;
    const void *const *inputs;
    uint8_t *output, *scratch;
} axis_call;

// The result for no elements.
static void fill_neutral(bm_reduction kind, bm_dtype dtype, void *y, int64_t count) {
    static const double reals[] = {
        [BM_REDUCE_MEAN] = NAN, [BM_REDUCE_PRODUCT] = 1, [BM_REDUCE_MAX] = -INFINITY, [BM_REDUCE_MIN] = INFINITY};
    static const int64_t integers[] = {
        [BM_REDUCE_PRODUCT] = 1, [BM_REDUCE_MAX] = INT64_MIN, [BM_REDUCE_MIN] = INT64_MAX};
    for (int64_t i = 0; i < count; i++) {
        if (dtype == BM_F32) ((float *)y)[i] = (float)reals[kind];
        if (dtype == BM_F64) ((double *)y)[i] = reals[kind];
        if (dtype == BM_I64) ((int64_t *)y)[i] = integers[kind];
    }
}

static void reduce_wide(const axis_plan *plan, const uint8_t *x, void *y, int width) {
    const bm_axis axis = plan->axis;
    memcpy(y, x, 8 * width);
    for (int64_t at = 1; at < axis.length; at++)
        bm_combine(plan->kind, axis.dtype, y, x + 8 * at * axis.inner, y, width);
    for (int i = 0; plan->kind == BM_REDUCE_MEAN && i < width; i++) {
        if (axis.dtype == BM_F64)
            ((double *)y)[i] /= axis.length;
        else
            ((int64_t *)y)[i] /= axis.length;
    }
}

// The columns from `first` to `end` of `count` slices.
static void reduce_slices(const axis_plan *plan, const uint8_t *x, uint8_t *y, int64_t count, int64_t first,
                          int64_t end) {
    const bm_axis axis = plan->axis;
    const int bytes = bm_dtype_bytes(axis.dtype);
    if (axis.dtype == BM_F32 && axis.inner == 1) {
        plan->kernels->reduce_rows(plan->kind, (const float *)x, (float *)y, count, axis.length);
        return;
    }
    for (; count--; x += axis.length * axis.inner * bytes, y += axis.inner * bytes) {
        for (int64_t at = first; at < end; at += BM_AXIS_STRIP) {
            const int width = bm_min(BM_AXIS_STRIP, end - at);
            if (axis.dtype == BM_F32)
                plan->kernels->reduce_columns(plan->kind, (const float *)x + at, (float *)y + at, axis.length,
                                              axis.inner, width);
            else
                reduce_wide(plan, x + at * bytes, y + at * bytes, width);
        }
    }
}

static void reduce_units(const void *context, int64_t task, int worker) {
    const axis_call *call = context;
    const axis_plan *plan = call->plan;
    const bm_axis axis = plan->axis;
    const int64_t bytes = bm_dtype_bytes(axis.dtype), slice = axis.length * axis.inner;
    const int64_t end = bm_part_start(plan->units, plan->tasks, task + 1);
    for (int64_t unit = bm_part_start(plan->units, plan->tasks, task); unit < end; unit++) {
        const int64_t first = unit / plan->strips * plan->group, count = bm_min(plan->group, axis.outer - first);
        const int64_t column = unit % plan->strips * BM_AXIS_STRIP;
        const uint8_t *x;
        if (plan->source.map) {
            uint8_t *scratch = call->scratch + worker * plan->worker_bytes,
                    *values = scratch + plan->source.scratch_bytes;
            bm_map_run_range(&plan->source, call->inputs, first * slice, count * slice, values, scratch);
            x = values;
        } else {
            x = (const uint8_t *)call->inputs[0] + first * slice * bytes;
        }
        reduce_slices(plan, x, call->output + first * axis.inner * bytes, count, column,
                      plan->strips > 1 ? bm_min(column + BM_AXIS_STRIP, axis.inner) : axis.inner);
    }
}

static void scan_units(const void *context, int64_t task, int worker) {
    (void)worker;
    const axis_call *call = context;
    const axis_plan *plan = call->plan;
    const bm_axis axis = plan->axis;
    const int64_t row = axis.inner * bm_dtype_bytes(axis.dtype), step = plan->reverse ? -row : row;
    const int64_t end = bm_part_start(plan->units, plan->tasks, task + 1);
    for (int64_t slice = bm_part_start(plan->units, plan->tasks, task); slice < end; slice++) {
        const int64_t start = (slice * axis.length + (plan->reverse ? axis.length - 1 : 0)) * row;
        const uint8_t *x = (const uint8_t *)call->inputs[0] + start;
        uint8_t *y = call->output + start;
        if (plan->exclusive)
            fill_neutral(plan->kind, axis.dtype, y, axis.inner);
        else
            memcpy(y, x, row);
        for (int64_t at = 1; at < axis.length; at++, y += step)
            bm_combine(plan->kind, axis.dtype, y, x + (at - plan->exclusive) * step, y + step, axis.inner);
    }
}

static bm_status run(const bm_plan *base, const void *const *inputs, void *output, void *scratch) {
    const axis_plan *plan = (const axis_plan *)base;
    if (plan->tasks)
        bm_parallel_for(plan->tasks, plan->threads, plan->run_task, &(axis_call){plan, inputs, output, scratch});
    else if (plan->run_task == reduce_units)
        fill_neutral(plan->kind, plan->axis.dtype, output, plan->axis.outer * plan->axis.inner);
    return BM_OK;
}

// `effort` is the time for an element, in sixteenths of a cycle.
static bm_status create(axis_plan fields, double effort, bm_plan **result) {
    if (bm_check_reduction(fields.kind, fields.axis.dtype)) return BM_INVALID;
    axis_plan *plan = bm_plan_create(sizeof *plan, run);
    if (!plan) return BM_NO_MEMORY;
    const double elements = (double)fields.axis.outer * fields.axis.length * fields.axis.inner;
    fields.base = plan->base;
    fields.threads = bm_clamp(fields.units, 1, bm_threads_for(elements * effort / 16));
    fields.tasks = elements ? bm_min(fields.units, bm_tasks_for(fields.threads)) : 0;
    fields.base.cost.scratch_bytes = elements ? fields.threads * fields.worker_bytes : 0;
    fields.base.cost.work = elements * effort + (double)fields.axis.outer * fields.axis.inner;
    *plan = fields;
    *result = &plan->base;
    return BM_OK;
}

bm_status bm_reduce_plan(bm_isa isa, bm_reduction kind, const bm_axis *axis, bm_plan **result) {
    return bm_reduce_map_plan(isa, kind, axis, NULL, result);
}

bm_status bm_reduce_map_plan(bm_isa isa, bm_reduction kind, const bm_axis *axis, const bm_map *map, bm_plan **result) {
    axis_plan fields = {
        .kernels = BM_PICK_KERNELS(bm_axis_kernels, isa), .run_task = reduce_units, .kind = kind, .axis = *axis};
    const int64_t slice = bm_max(axis->length * axis->inner, 1);
    fields.group = bm_clamp(axis->outer, 1, bm_max(GROUP_ELEMENTS / slice, 1));
    fields.strips = map || fields.group > 1 ? 1 : bm_divide_up(axis->inner, BM_AXIS_STRIP);
    fields.units = bm_divide_up(axis->outer, fields.group) * fields.strips;
    if (map) {
        if (bm_map_prepare(&fields.source, isa, map)) return BM_INVALID;
        fields.worker_bytes = fields.source.scratch_bytes +
                              bm_round_up(fields.group * slice * bm_dtype_bytes(map->output_dtype), BM_CACHE_LINE);
    }
    return create(fields, fields.source.effort + (axis->dtype == BM_F32 ? 3 : 32), result);
}

bm_status bm_scan_plan(bm_reduction kind, const bm_axis *axis, bool reverse, bool exclusive, bm_plan **result) {
    axis_plan fields = {.run_task = scan_units,
                        .kind = kind,
                        .axis = *axis,
                        .reverse = reverse,
                        .exclusive = exclusive,
                        .units = axis->outer};
    return create(fields, 48, result);
}
