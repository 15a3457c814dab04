// Adds patches into the planes of an image, tap by tap, so that each element's terms always come in the same order.
#include "base/operator.h"

#include <string.h>

typedef struct {
    bm_window window;
    bm_extents extents;
    int64_t pixels, positions, taps;
} fold_plan;

static void add_tap(const fold_plan *plan, int64_t tap, const float *from, float *plane) {
    const int64_t *sizes = plan->extents.input, *counts = plan->extents.output, *stride = plan->window.stride;
    int64_t shift[3], first[3], end[3]; // position p lands on p * stride + shift, within the plane from first to end
    for (int axis = 2; axis >= 0; tap /= plan->window.kernel[axis--]) {
        shift[axis] = tap % plan->window.kernel[axis] * plan->window.dilation[axis] - plan->extents.pad[axis];
        first[axis] = bm_divide_up(bm_max(-shift[axis], 0), stride[axis]);
        end[axis] = bm_min(bm_divide_up(bm_max(sizes[axis] - shift[axis], 0), stride[axis]), counts[axis]);
    }
    for (int64_t z = first[0]; z < end[0]; z++) {
        for (int64_t y = first[1]; y < end[1]; y++) {
            const float *source = from + (z * counts[1] + y) * counts[2];
            float *row = plane + ((z * stride[0] + shift[0]) * sizes[1] + y * stride[1] + shift[1]) * sizes[2];
            for (int64_t x = first[2]; x < end[2]; x++) row[x * stride[2] + shift[2]] += source[x];
        }
    }
}

static void fold_plane(const void *fields, const bm_op_task *task, int64_t index) {
    const fold_plan *plan = fields;
    float *plane = memset((float *)task->output + index * plan->pixels, 0, plan->pixels * sizeof(float));
    for (int64_t tap = 0; tap < plan->taps && plan->positions; tap++)
        add_tap(plan, tap, (const float *)task->inputs[0] + (index * plan->taps + tap) * plan->positions, plane);
}

BM_PLANNER(bm_fold_plan, bm_fold_options) {
    const bm_extents *extents = &options->extents;
    fold_plan plan = {options->window, *extents, .pixels = 1, .positions = 1, .taps = 1};
    for (int axis = 0; axis < 3 && extents->batch; axis++) {
        plan.pixels *= extents->input[axis], plan.positions *= extents->output[axis];
        plan.taps *= plan.window.kernel[axis];
    }
    const double cycles = extents->batch * (plan.taps * (plan.positions + 64.0) + plan.pixels);
    const bm_operator op = {
        .unit = fold_plane, .units = plan.pixels ? extents->batch : 0, .cycles = cycles, .work = 8 * cycles};
    return bm_plan_operator(&op, &plan, sizeof plan, created);
}
