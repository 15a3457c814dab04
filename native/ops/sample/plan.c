// Shares out the points of a grid, or the rows of bins of some boxes, whose images and corners it checks.
#include "ops/sample/sample.h"

#include "base/offsets.h"
#include "ops/operator.h"

#include <inttypes.h>
#include <math.h>

typedef struct {
    const bm_sample_kernels *kernels;
    union {
        bm_grid_sample_options grid;
        bm_roi_options roi;
    };
} sample_plan;

static bm_operator sampling(int64_t units, double taps, int64_t channels) {
    const double work = taps * (channels + 64);
    return (bm_operator){.units = channels ? units : 0, .cycles = work / 8, .work = work};
}

static void sample_points(const void *fields, const bm_op_task *task) {
    const sample_plan *plan = fields;
    plan->kernels->points(&plan->grid, task->inputs[0], task->inputs[1], task->output, task->first, task->end);
}

bm_status bm_grid_sample_plan(bm_isa isa, const bm_grid_sample_options *options, bm_plan **created) {
    const sample_plan plan = {BM_PICK_KERNELS(bm_sample, isa), .grid = *options};
    const int64_t points = options->batch * options->points;
    bm_operator op =
        sampling(points, points * pow(bm_taps_along(options->interpolation), options->axes), options->channels);
    op.task = sample_points;
    return bm_plan_operator(&op, &plan, sizeof plan, created);
}

typedef struct {
    int64_t image;
    float corners[4];
} box;

// Reads each value once, for the reason in base/offsets.h.
static bm_status read_box(const bm_roi_options *options, const void *const *inputs, int64_t number, box *read) {
    read->image = bm_read_once((const int64_t *)inputs[2] + number);
    if (read->image < 0 || read->image >= options->batch)
        return bm_fail(BM_INVALID, "box %" PRId64 " is in image %" PRId64 ", outside a batch of %" PRId64, number,
                       read->image, options->batch);
    for (int i = 0; i < 4; i++) {
        const float corner = read->corners[i] = ((const volatile float *)inputs[1])[4 * number + i];
        if (!(fabsf(corner * options->scale) <= 0x1p21f)) // further out, float32 cannot tell a bin's samples apart
            return bm_fail(BM_INVALID,
                           "box %" PRId64 " has a corner at %g; it must lie within 2^21 pixels of the image", number,
                           corner);
    }
    return BM_OK;
}

static void sample_bins(const void *fields, const bm_op_task *task) {
    const sample_plan *plan = fields;
    const bm_roi_options *options = &plan->roi;
    const int64_t image_floats = options->sizes[0] * options->sizes[1] * options->channels;
    for (int64_t row = task->first; row < task->end; row++) {
        box next;
        if (read_box(options, task->inputs, row / options->bins[0], &next)) {
            *task->refused = true;
            return;
        }
        plan->kernels->bins(options, (const float *)task->inputs[0] + next.image * image_floats, next.corners,
                            row % options->bins[0], task->thread_scratch,
                            (float *)task->output + row * options->bins[1] * options->channels);
    }
}

static bm_status check_boxes(const void *fields, const bm_op_task *call) {
    const sample_plan *plan = fields;
    for (int64_t number = 0; number < plan->roi.boxes; number++)
        if (read_box(&plan->roi, call->inputs, number, &(box){0})) return BM_INVALID;
    return BM_OK;
}

bm_status bm_roi_plan(bm_isa isa, const bm_roi_options *options, bm_plan **created) {
    // Without a fixed number of samples, the work depends on the boxes. This counts boxes as large as the image.
    double taps = options->boxes;
    for (int axis = 0; axis < 2; axis++)
        taps *= options->samples
                    ? 2.0 * options->samples * options->bins[axis]
                    : (options->mode == BM_ROI_MAX ? 4.0 : 1.0) * options->sizes[axis] + 2.0 * options->bins[axis];
    const sample_plan plan = {BM_PICK_KERNELS(bm_sample, isa), .roi = *options};
    bm_operator op = sampling(options->boxes * options->bins[0], taps, options->channels);
    op.task = sample_bins, op.check = check_boxes;
    op.thread_scratch_bytes =
        (bm_most_bin_taps(options, options->sizes[0]) + bm_most_bin_taps(options, options->sizes[1])) * sizeof(bm_tap);
    return bm_plan_operator(&op, &plan, sizeof plan, created);
}
