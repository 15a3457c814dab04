// Finds the places of the largest or smallest elements along an axis.
//
// Each element becomes an integer key that is higher the better the element is. A heap then holds the best so far with
// the worst of them on top, so that most elements cost one comparison.
#include "ops/reduce/axis.h"

#include "base/operator.h"
#include "ops/reduce/combine.h"

#include <string.h>

typedef struct {
    const bm_axis_kernels *kernels; // only where they apply
    bm_top_options options;
    int64_t strips;
} top_plan;

typedef struct {
    int64_t key, step; // of two equal keys, the one met at the earlier step is better
} entry;

BM_INLINE int64_t key_of(const bm_top_options *options, const void *x, int64_t index) {
    int64_t key;
    if (options->axis.dtype == BM_I64) {
        key = ((const int64_t *)x)[index];
    } else {
        double value = options->axis.dtype == BM_F32 ? ((const float *)x)[index] : ((const double *)x)[index];
        if (value != value) return options->largest || options->nan_wins ? INT64_MAX : INT64_MIN;
        value += 0.0; // so that -0 ties with 0
        memcpy(&key, &value, sizeof key);
        key ^= key >> 63 & INT64_MAX;
    }
    return options->largest ? key : ~key;
}

BM_INLINE bool is_worse(entry a, entry b) { return (a.key < b.key) | ((a.key == b.key) & (a.step > b.step)); }

// Puts `moved` where it belongs at or below `at`.
static void sift_down(entry *heap, int64_t count, int64_t at, entry moved) {
    for (int64_t child; (child = 2 * at + 1) < count; at = child) {
        if (child + 1 < count) child += is_worse(heap[child + 1], heap[child]);
        if (!is_worse(heap[child], moved)) break;
        heap[at] = heap[child];
    }
    heap[at] = moved;
}

static void select_best(const bm_top_options options, const void *x, int64_t first, int64_t *y, entry *heap) {
    const int64_t count = options.count, length = options.axis.length, inner = options.axis.inner;
    const int64_t stride = options.prefers_last ? -inner : inner;
    if (options.prefers_last) first += (length - 1) * inner;
    for (int64_t step = count - 1; step >= 0; step--)
        sift_down(heap, count, step, (entry){key_of(&options, x, first + step * stride), step});
    for (int64_t step = count; step < length; step++) {
        const int64_t key = key_of(&options, x, first + step * stride);
        if (key > heap[0].key) sift_down(heap, count, 0, (entry){key, step});
    }
    for (int64_t left = count - 1; left >= 0; left--) {
        y[left * inner] = options.prefers_last ? length - 1 - heap[0].step : heap[0].step;
        sift_down(heap, left, 0, heap[left]);
    }
}

static void find_in_strips(const void *fields, const bm_op_task *task) {
    const top_plan *plan = fields;
    const bm_top_options *options = &plan->options;
    const void *x = task->inputs[0];
    const int64_t inner = options->axis.inner;
    for (int64_t unit = task->first; unit < task->end; unit++) {
        const int64_t slice = unit / plan->strips, column = unit % plan->strips * BM_AXIS_STRIP;
        const int64_t first = slice * options->axis.length * inner + column,
                      width = bm_min(BM_AXIS_STRIP, inner - column);
        int64_t *y = (int64_t *)task->output + slice * options->count * inner + column;
        if (!plan->kernels)
            for (int i = 0; i < width; i++) select_best(*options, x, first + i, y + i, task->thread_scratch);
        else if (inner == 1)
            *y = plan->kernels->find_in_row(options, (const float *)x + first);
        else
            plan->kernels->find_in_columns(options, (const float *)x + first, y, width);
    }
}

BM_PLANNER(bm_top_plan, bm_top_options) {
    const bm_axis axis = options->axis;
    if (bm_check_reduction(BM_REDUCE_MAX, axis.dtype)) return BM_INVALID;
    top_plan plan = {.options = *options, .strips = bm_divide_up(axis.inner, BM_AXIS_STRIP)};
    if (axis.dtype == BM_F32 && options->count == 1 && (options->largest || options->nan_wins) &&
        axis.length <= INT32_MAX)
        plan.kernels = BM_PICK_KERNELS(bm_axis_kernels, isa);
    const double elements = (double)axis.outer * axis.length * axis.inner;
    const int depth = 64 - __builtin_clzll(options->count | 1);
    const bm_operator op = {
        .task = find_in_strips,
        .units = options->count ? axis.outer * plan.strips : 0,
        .cycles = elements * (plan.kernels ? 0.5 : 4),
        .work = elements * (plan.kernels ? 8 : 64 * depth), // as if every element sank through the heap
        .thread_scratch_bytes = options->count * sizeof(entry),
    };
    return bm_plan_operator(&op, &plan, sizeof plan, created);
}
