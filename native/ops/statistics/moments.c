// The mean and the variance of each group of channels of each image.
//
// An image is summed in parts, which threads share. Their number follows from the image's shape alone, so neither the
// threads nor the batch change a result.
#include "ops/statistics/statistics.h"

#include "ops/operator.h"

#include <string.h>

enum { PART_ELEMENTS = 1 << 16, MOST_PARTS = 16, NARROW_ROW = 64 };

typedef struct {
    const bm_statistics_kernels *kernels;
    int64_t batch, pixels, channels, groups;
    int64_t row_pixels; // narrow pixels lie side by side in a row, to fill the vectors
    int64_t parts, pitch;
} moments_plan;

// The scratch holds doubles: [batch][parts][sums, squares][pitch].
static void sum_part(const moments_plan *plan, const bm_op_task *task, int64_t unit) {
    const int64_t part = unit % plan->parts, rows = plan->pixels / plan->row_pixels;
    const int64_t width = plan->row_pixels * plan->channels, rest = plan->pixels % plan->row_pixels * plan->channels;
    const int64_t start = bm_part_start(rows, plan->parts, part), end = bm_part_start(rows, plan->parts, part + 1);
    const float *image = (const float *)task->inputs[0] + unit / plan->parts * plan->pixels * plan->channels;
    double *sums = (double *)task->scratch + 2 * unit * plan->pitch, *squares = sums + plan->pitch;
    memset(sums, 0, 2 * plan->pitch * sizeof *sums);
    plan->kernels->add_moments(image + start * width, end - start, width, sums, squares);
    if (part == plan->parts - 1) plan->kernels->add_moments(image + end * width, 1, rest, sums, squares);
}

static void sum_parts(const void *fields, const bm_op_task *task) {
    for (int64_t unit = task->first; unit < task->end; unit++) sum_part(fields, task, unit);
}

static void finish_image(const moments_plan *plan, const double *totals, float *means, float *variances) {
    const int64_t size = plan->channels / plan->groups;
    const double count = (double)plan->pixels * size;
    for (int64_t first = 0; first < plan->channels; first += size) {
        double sum = 0, squares = 0;
        for (int64_t part = 0; part < plan->parts; part++) {
            for (int64_t pixel = 0; pixel < plan->row_pixels; pixel++) {
                const double *group = totals + 2 * part * plan->pitch + pixel * plan->channels + first;
                for (int64_t i = 0; i < size; i++) sum += group[i], squares += group[plan->pitch + i];
            }
        }
        const double mean = sum / count, variance = squares / count - mean * mean;
        for (int64_t i = first; i < first + size; i++) means[i] = mean, variances[i] = variance < 0 ? 0 : variance;
    }
}

static void finish_images(const void *fields, const bm_op_task *call) {
    const moments_plan *plan = fields;
    for (int64_t image = 0; image < plan->batch; image++) {
        float *means = (float *)call->output + 2 * image * plan->channels;
        finish_image(plan, (double *)call->scratch + 2 * image * plan->parts * plan->pitch, means,
                     means + plan->channels);
    }
}

bm_status bm_moments_plan(bm_isa isa, int64_t batch, int64_t pixels, int64_t channels, int64_t groups,
                          bm_plan **created) {
    moments_plan plan = {BM_PICK_KERNELS(bm_statistics, isa), channels ? batch : 0, pixels, channels, .groups = groups};
    plan.row_pixels = bm_clamp(NARROW_ROW / bm_max(channels, 1), 1, bm_max(pixels, 1));
    plan.parts = bm_clamp(bm_min(pixels * channels / PART_ELEMENTS, pixels / 64), 1, MOST_PARTS);
    plan.pitch = bm_round_up(plan.row_pixels * channels, BM_STATISTICS_SLACK);
    const double elements = (double)batch * pixels * channels;
    const bm_operator op = {
        .task = sum_parts,
        .finish = finish_images,
        .units = plan.batch * plan.parts,
        .cycles = elements / 4,
        .work = 2 * elements + 16.0 * batch * plan.pitch,
        .scratch_bytes = 2 * plan.batch * plan.parts * plan.pitch * sizeof(double),
    };
    return bm_plan_operator(&op, &plan, sizeof plan, created);
}
