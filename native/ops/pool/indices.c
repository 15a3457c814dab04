// Where each window of a max pool has its maximum, and the unpooling that puts values back at such indices.
#include "base/offsets.h"
#include "base/operator.h"

#include <inttypes.h>
#include <string.h>

enum { BLOCK = 64 }; // channels

typedef struct {
    bm_window window;
    bm_extents extents;
    int64_t channels, plane;
    int64_t index_steps[3];
} indices_plan;

// The first of equal maxima wins, and so does the first NaN, which the pool's value is too.
static void find_in_window(const indices_plan *plan, const float *image, const int64_t first[3], const int64_t end[3],
                           int count, int64_t *where) {
    const int64_t *sizes = plan->extents.input, *dilation = plan->window.dilation, *steps = plan->index_steps;
    float best[BLOCK];
    bool is_first = true;
    for (int64_t z = first[0]; z < end[0]; z += dilation[0]) {
        for (int64_t y = first[1]; y < end[1]; y += dilation[1]) {
            for (int64_t x = first[2]; x < end[2]; x += dilation[2], is_first = false) {
                const float *pixel = image + ((z * sizes[1] + y) * sizes[2] + x) * plan->channels;
                const int64_t index = z * steps[0] + y * steps[1] + x * steps[2];
                if (is_first)
                    for (int c = 0; c < count; c++) best[c] = pixel[c], where[c] = index;
                else
                    for (int c = 0; c < count; c++) {
                        const bool wins = !(pixel[c] <= best[c]) & (best[c] == best[c]);
                        where[c] += (index - where[c]) & -(int64_t)wins; // no branch, which the data would mislead
                        best[c] = pixel[c] != pixel[c] ? pixel[c] : pixel[c] > best[c] ? pixel[c] : best[c];
                    }
            }
        }
    }
}

static void find_indices(const void *fields, const bm_op_task *task, int64_t pixel) {
    const indices_plan *plan = fields;
    const float *x = task->inputs[0];
    const int64_t channels = plan->channels;
    int64_t first[3], end[3], image = pixel;
    for (int axis = 2; axis >= 0; image /= plan->extents.output[axis--]) {
        const int64_t dilation = plan->window.dilation[axis];
        const int64_t start = image % plan->extents.output[axis] * plan->window.stride[axis] - plan->extents.pad[axis];
        first[axis] = start < 0 ? start + bm_round_up(-start, dilation) : start;
        end[axis] = bm_min(start + (plan->window.kernel[axis] - 1) * dilation + 1, plan->extents.input[axis]);
    }
    for (int64_t channel = 0; channel < channels; channel += BLOCK) {
        const int count = bm_min(BLOCK, channels - channel);
        int64_t where[BLOCK] = {0}, *y = (int64_t *)task->output + pixel * channels + channel;
        find_in_window(plan, x + image * plan->plane * channels + channel, first, end, count, where);
        for (int c = 0; c < count; c++) y[c] = (image * channels + channel + c) * plan->plane + where[c];
    }
}

BM_PLANNER(bm_max_indices_plan, bm_pool_options) {
    indices_plan plan = {options->window, options->extents, options->channels, .plane = 1};
    int64_t pixels = plan.channels ? plan.extents.batch : 0;
    double taps = 1;
    for (int i = 0; i < 3; i++) {
        const int axis = options->column_major ? i : 2 - i;
        plan.index_steps[axis] = plan.plane;
        plan.plane *= plan.extents.input[axis], pixels *= plan.extents.output[axis];
        taps *= bm_min(plan.window.kernel[axis], plan.extents.input[axis]);
    }
    const double cycles = pixels * (2 * taps * plan.channels + 64);
    const bm_operator op = {.unit = find_indices, .units = pixels, .cycles = cycles, .work = 8 * cycles};
    return bm_plan_operator(&op, &plan, sizeof plan, created);
}

// On one thread, so that the last of several values for one place always wins.
static bm_status unpool(const void *fields, const bm_op_task *call) {
    const bm_unpool_options *plan = fields;
    const float *x = call->inputs[0];
    const int64_t *indices = call->inputs[1];
    float *y = memset(call->output, 0, plan->size * sizeof(float));
    for (int64_t i = 0; i < plan->count; i++) {
        const int64_t index = bm_read_once(indices + i);
        if (index < 0 || index >= plan->size)
            return bm_fail(BM_INVALID, "index %" PRId64 " is outside an output of %" PRId64 " elements", index,
                           plan->size);
        y[index] = x[i];
    }
    return BM_OK;
}

BM_PLANNER(bm_unpool_plan, bm_unpool_options) {
    const bm_operator op = {.start = unpool, .work = 16.0 * options->count + options->size};
    return bm_plan_operator(&op, options, sizeof *options, created);
}
