// Reduces one axis, or gives every running result along it. A reduction may take its elements from a map, which then
// runs a few slices at a time into scratch that stays in the cache.
#include "ops/reduce/axis.h"

#include "base/dtype.h"
#include "base/operator.h"
#include "ops/map/runner.h"
#include "ops/reduce/combine.h"

#include <math.h>
#include <string.h>

enum { GROUP_ELEMENTS = 4096 };

// A slice is one index into `outer`. A unit of work is a group of slices or, if there are `strips`, part of one.
typedef struct {
    const bm_axis_kernels *kernels;
    bm_reduction kind;
    bm_axis axis;
    bm_map_runner source;
    bool reverse, exclusive;
    int64_t group, strips;
} axis_plan;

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

static void reduce_unit(const void *fields, const bm_op_task *task, int64_t unit) {
    const axis_plan *plan = fields;
    const bm_axis axis = plan->axis;
    const int64_t bytes = bm_dtype_bytes(axis.dtype), slice = axis.length * axis.inner;
    const int64_t first = unit / plan->strips * plan->group, count = bm_min(plan->group, axis.outer - first);
    const int64_t column = unit % plan->strips * BM_AXIS_STRIP;
    const uint8_t *x;
    if (plan->source.map) {
        uint8_t *scratch = task->thread_scratch, *values = scratch + plan->source.scratch_bytes;
        bm_map_run_range(&plan->source, task->inputs, first * slice, count * slice, values, scratch);
        x = values;
    } else {
        x = (const uint8_t *)task->inputs[0] + first * slice * bytes;
    }
    reduce_slices(plan, x, (uint8_t *)task->output + first * axis.inner * bytes, count, column,
                  plan->strips > 1 ? bm_min(column + BM_AXIS_STRIP, axis.inner) : axis.inner);
}

static void scan_slice(const void *fields, const bm_op_task *task, int64_t slice) {
    const axis_plan *plan = fields;
    const bm_axis axis = plan->axis;
    const int64_t row = axis.inner * bm_dtype_bytes(axis.dtype), step = plan->reverse ? -row : row;
    const int64_t start = (slice * axis.length + (plan->reverse ? axis.length - 1 : 0)) * row;
    const uint8_t *x = (const uint8_t *)task->inputs[0] + start;
    uint8_t *y = (uint8_t *)task->output + start;
    if (plan->exclusive)
        fill_neutral(plan->kind, axis.dtype, y, axis.inner);
    else
        memcpy(y, x, row);
    for (int64_t at = 1; at < axis.length; at++, y += step)
        bm_combine(plan->kind, axis.dtype, y, x + (at - plan->exclusive) * step, y + step, axis.inner);
}

static bm_status reduce_nothing(const void *fields, const bm_op_task *call) {
    const axis_plan *plan = fields;
    fill_neutral(plan->kind, plan->axis.dtype, call->output, plan->axis.outer * plan->axis.inner);
    return BM_OK;
}

// `effort` is the time for an element, in sixteenths of a cycle.
static bm_status create(bm_operator op, const axis_plan *plan, double effort, bm_plan **created) {
    if (bm_check_reduction(plan->kind, plan->axis.dtype)) return BM_INVALID;
    const double results = (double)plan->axis.outer * plan->axis.inner, elements = results * plan->axis.length;
    if (!elements) op.units = 0;
    op.cycles = elements * effort / 16;
    op.work = elements * effort + results;
    return bm_plan_operator(&op, plan, sizeof *plan, created);
}

BM_PLANNER(bm_reduce_plan, bm_reduce_options) {
    const bm_axis *axis = &options->axis;
    const bm_map *map = options->map;
    axis_plan plan = {.kernels = BM_PICK_KERNELS(bm_axis_kernels, isa), .kind = options->kind, .axis = *axis};
    const int64_t slice = bm_max(axis->length * axis->inner, 1);
    plan.group = bm_clamp(axis->outer, 1, bm_max(GROUP_ELEMENTS / slice, 1));
    plan.strips = map || plan.group > 1 ? 1 : bm_divide_up(axis->inner, BM_AXIS_STRIP);
    bm_operator op = {.unit = reduce_unit, .units = bm_divide_up(axis->outer, plan.group) * plan.strips};
    if (!axis->length) op.start = reduce_nothing;
    if (map) {
        if (bm_map_prepare(&plan.source, isa, map)) return BM_INVALID;
        op.thread_scratch_bytes = plan.source.scratch_bytes + plan.group * slice * bm_dtype_bytes(map->output_dtype);
    }
    return create(op, &plan, plan.source.effort + (axis->dtype == BM_F32 ? 3 : 32), created);
}

BM_PLANNER(bm_scan_plan, bm_reduce_options) {
    const axis_plan plan = {NULL, options->kind, options->axis, .reverse = options->reverse,
                            .exclusive = options->exclusive};
    return create((bm_operator){.unit = scan_slice, .units = plan.axis.outer}, &plan, 48, created);
}
