// Where each window of a max pool has its maximum, and the unpooling that puts values back at such indices.
#include "base/compiler.h"
#include "base/plan.h"
#include "base/status.h"
#include "runtime/threads/thread_pool.h"

#include <inttypes.h>
#include <string.h>

enum { BLOCK = 64 }; // channels

typedef struct {
    bm_plan base;
    bm_window window;
    bm_extents extents;
    int64_t channels, pixels, tasks, plane;
    int64_t index_steps[3];
    int threads;
} indices_plan;

typedef struct {
    const indices_plan *plan;
    const float *x;
    int64_t *y;
} indices_run;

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

static void find_indices(const void *context, int64_t task, int worker) {
    (void)worker;
    const indices_run *run = context;
    const indices_plan *plan = run->plan;
    const int64_t last = bm_part_start(plan->pixels, plan->tasks, task + 1), channels = plan->channels;
    for (int64_t pixel = bm_part_start(plan->pixels, plan->tasks, task); pixel < last; pixel++) {
        int64_t first[3], end[3], image = pixel;
        for (int axis = 2; axis >= 0; image /= plan->extents.output[axis--]) {
            const int64_t dilation = plan->window.dilation[axis];
            const int64_t start =
                image % plan->extents.output[axis] * plan->window.stride[axis] - plan->extents.pad[axis];
            first[axis] = start < 0 ? start + bm_round_up(-start, dilation) : start;
            end[axis] = bm_min(start + (plan->window.kernel[axis] - 1) * dilation + 1, plan->extents.input[axis]);
        }
        for (int64_t channel = 0; channel < channels; channel += BLOCK) {
            const int count = bm_min(BLOCK, channels - channel);
            int64_t where[BLOCK] = {0}, *y = run->y + pixel * channels + channel;
            find_in_window(plan, run->x + image * plan->plane * channels + channel, first, end, count, where);
            for (int c = 0; c < count; c++) y[c] = (image * channels + channel + c) * plan->plane + where[c];
        }
    }
}

static bm_status run_indices(const bm_plan *base, const void *const *inputs, void *output, void *scratch) {
    (void)scratch;
    const indices_plan *plan = (const indices_plan *)base;
    bm_parallel_for(plan->tasks, plan->threads, find_indices, &(indices_run){plan, inputs[0], output});
    return BM_OK;
}

bm_status bm_max_indices_plan(const bm_window *window, const bm_extents *extents, int64_t channels, bool column_major,
                              bm_plan **created) {
    indices_plan *plan = bm_plan_create(sizeof *plan, run_indices);
    if (!plan) return BM_NO_MEMORY;
    *plan =
        (indices_plan){plan->base, *window, *extents, channels, .pixels = channels ? extents->batch : 0, .plane = 1};
    double taps = 1;
    for (int i = 0; i < 3; i++) {
        const int axis = column_major ? i : 2 - i;
        plan->index_steps[axis] = plan->plane;
        plan->plane *= extents->input[axis], plan->pixels *= extents->output[axis];
        taps *= bm_min(window->kernel[axis], extents->input[axis]);
    }
    const double cycles = plan->pixels * (2 * taps * channels + 64);
    plan->base.cost.work = 8 * cycles;
    plan->threads = bm_threads_for(cycles);
    plan->tasks = bm_min(plan->pixels, bm_tasks_for(plan->threads));
    *created = &plan->base;
    return BM_OK;
}

typedef struct {
    bm_plan base;
    int64_t count, size;
} unpool_plan;

// On one thread, so that the last of several values for one place always wins.
static bm_status run_unpool(const bm_plan *base, const void *const *inputs, void *output, void *scratch) {
    (void)scratch;
    const unpool_plan *plan = (const unpool_plan *)base;
    const float *x = inputs[0];
    const int64_t *indices = inputs[1];
    float *y = memset(output, 0, plan->size * sizeof(float));
    for (int64_t i = 0; i < plan->count; i++) {
        if (indices[i] < 0 || indices[i] >= plan->size)
            return bm_fail(BM_INVALID, "index %" PRId64 " is outside an output of %" PRId64 " elements", indices[i],
                           plan->size);
        y[indices[i]] = x[i];
    }
    return BM_OK;
}

bm_status bm_unpool_plan(int64_t count, int64_t size, bm_plan **created) {
    unpool_plan *plan = bm_plan_create(sizeof *plan, run_unpool);
    if (!plan) return BM_NO_MEMORY;
    plan->count = count, plan->size = size;
    plan->base.cost.work = 16.0 * count + size;
    *created = &plan->base;
    return BM_OK;
}
