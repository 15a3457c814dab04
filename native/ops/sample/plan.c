// Shares out the points of a grid, or the rows of bins of some boxes, whose images and corners it checks first.
#include "ops/sample/sample.h"

#include "base/compiler.h"
#include "base/plan.h"
#include "base/status.h"
#include "runtime/threads/thread_pool.h"

#include <inttypes.h>
#include <math.h>

typedef struct {
    bm_plan base;
    union {
        bm_grid_sample_options grid;
        bm_roi_options roi;
    };
    const bm_sample_kernels *kernels;
    int64_t items, tasks, worker_taps;
    int threads;
} sample_plan;

typedef struct {
    const sample_plan *plan;
    const void *const *inputs;
    float *y;
    bm_tap *scratch;
} sample_run;

static sample_plan *create(bm_isa isa, bm_run_function run, int64_t items, double taps, int64_t channels) {
    sample_plan *plan = bm_plan_create(sizeof *plan, run);
    if (!plan) return NULL;
    plan->kernels = BM_PICK_KERNELS(bm_sample, isa);
    plan->items = channels ? items : 0;
    plan->base.cost.work = taps * (channels + 64);
    plan->threads = bm_threads_for(plan->base.cost.work / 8);
    plan->tasks = bm_min(plan->items, bm_tasks_for(plan->threads));
    return plan;
}

static void sample_points(const void *context, int64_t task, int worker) {
    (void)worker;
    const sample_run *run = context;
    const sample_plan *plan = run->plan;
    plan->kernels->points(&plan->grid, run->inputs[0], run->inputs[1], run->y,
                          bm_part_start(plan->items, plan->tasks, task),
                          bm_part_start(plan->items, plan->tasks, task + 1));
}

static bm_status run_grid(const bm_plan *base, const void *const *inputs, void *output, void *scratch) {
    const sample_plan *plan = (const sample_plan *)base;
    bm_parallel_for(plan->tasks, plan->threads, sample_points, &(sample_run){plan, inputs, output, scratch});
    return BM_OK;
}

bm_status bm_grid_sample_plan(bm_isa isa, const bm_grid_sample_options *options, bm_plan **created) {
    const int64_t points = options->batch * options->points;
    const int side = bm_taps_along(options->interpolation);
    sample_plan *plan = create(isa, run_grid, points, points * pow(side, options->axes), options->channels);
    if (!plan) return BM_NO_MEMORY;
    plan->grid = *options;
    *created = &plan->base;
    return BM_OK;
}

static void sample_bins(const void *context, int64_t task, int worker) {
    const sample_run *run = context;
    const sample_plan *plan = run->plan;
    const bm_roi_options *options = &plan->roi;
    const int64_t end = bm_part_start(plan->items, plan->tasks, task + 1);
    for (int64_t row = bm_part_start(plan->items, plan->tasks, task); row < end; row++) {
        const int64_t box = row / options->bins[0], image = ((const int64_t *)run->inputs[2])[box];
        const float *x =
            (const float *)run->inputs[0] + image * options->sizes[0] * options->sizes[1] * options->channels;
        plan->kernels->bins(options, x, (const float *)run->inputs[1] + 4 * box, row % options->bins[0],
                            run->scratch + worker * plan->worker_taps,
                            run->y + row * options->bins[1] * options->channels);
    }
}

static bm_status run_boxes(const bm_plan *base, const void *const *inputs, void *output, void *scratch) {
    const sample_plan *plan = (const sample_plan *)base;
    const float *corners = inputs[1];
    const int64_t *images = inputs[2];
    for (int64_t box = 0; box < plan->roi.boxes; box++) {
        if (images[box] < 0 || images[box] >= plan->roi.batch)
            return bm_fail(BM_INVALID, "box %" PRId64 " is in image %" PRId64 ", outside a batch of %" PRId64, box,
                           images[box], plan->roi.batch);
        // Further out, float32 cannot tell a bin's samples apart.
        for (const float *corner = corners + 4 * box; corner < corners + 4 * box + 4; corner++)
            if (!(fabsf(*corner * plan->roi.scale) <= 0x1p21f))
                return bm_fail(BM_INVALID,
                               "box %" PRId64 " has a corner at %g; it must lie within 2^21 pixels of the image", box,
                               *corner);
    }
    bm_parallel_for(plan->tasks, plan->threads, sample_bins, &(sample_run){plan, inputs, output, scratch});
    return BM_OK;
}

bm_status bm_roi_plan(bm_isa isa, const bm_roi_options *options, bm_plan **created) {
    // Without a fixed number of samples, the work depends on the boxes. This counts boxes as large as the image.
    double taps = options->boxes;
    for (int axis = 0; axis < 2; axis++)
        taps *= options->samples
                    ? 2.0 * options->samples * options->bins[axis]
                    : (options->mode == BM_ROI_MAX ? 4.0 : 1.0) * options->sizes[axis] + 2.0 * options->bins[axis];
    sample_plan *plan = create(isa, run_boxes, options->boxes * options->bins[0], taps, options->channels);
    if (!plan) return BM_NO_MEMORY;
    plan->roi = *options;
    plan->worker_taps = bm_most_bin_taps(options, options->sizes[0]) + bm_most_bin_taps(options, options->sizes[1]);
    plan->base.cost.scratch_bytes = plan->threads * plan->worker_taps * sizeof(bm_tap);
    *created = &plan->base;
    return BM_OK;
}
