// The mean and the variance of each group of channels of each image.
//
// An image is summed in parts, which threads share. Their number follows from the image's shape alone, so neither the
// threads nor the batch change a result.
#include "ops/statistics/statistics.h"

#include "base/compiler.h"
#include "base/plan.h"
#include "runtime/threads/thread_pool.h"

#include <string.h>

enum { PART_ELEMENTS = 1 << 16, MOST_PARTS = 16, NARROW_ROW = 64 };

typedef struct {
    bm_plan base;
    const bm_statistics_kernels *kernels;
    int64_t batch, pixels, channels, groups;
    int64_t row_pixels; // narrow pixels lie side by side in a row, to fill the vectors
    int64_t parts, pitch;
    int threads;
} moments_plan;

typedef struct {
    const moments_plan *plan;
    const float *x;
    double *totals; // [batch][parts][sums, squares][pitch]
} moments_run;

static void sum_part(const void *context, int64_t task, int worker) {
    (void)worker;
    const moments_run *run = context;
    const moments_plan *plan = run->plan;
    const int64_t part = task % plan->parts, rows = plan->pixels / plan->row_pixels;
    const int64_t width = plan->row_pixels * plan->channels, rest = plan->pixels % plan->row_pixels * plan->channels;
    const int64_t start = bm_part_start(rows, plan->parts, part), end = bm_part_start(rows, plan->parts, part + 1);
    const float *image = run->x + task / plan->parts * plan->pixels * plan->channels;
    double *sums = run->totals + 2 * task * plan->pitch, *squares = sums + plan->pitch;
    memset(sums, 0, 2 * plan->pitch * sizeof *sums);
    plan->kernels->add_moments(image + start * width, end - start, width, sums, squares);
    if (part == plan->parts - 1) plan->kernels->add_moments(image + end * width, 1, rest, sums, squares);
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

static bm_status run(const bm_plan *base, const void *const *inputs, void *output, void *scratch) {
    const moments_plan *plan = (const moments_plan *)base;
    bm_parallel_for(plan->batch * plan->parts, plan->threads, sum_part, &(moments_run){plan, inputs[0], scratch});
    for (int64_t image = 0; image < plan->batch; image++) {
        float *means = (float *)output + 2 * image * plan->channels;
        finish_image(plan, (double *)scratch + 2 * image * plan->parts * plan->pitch, means, means + plan->channels);
    }
    return BM_OK;
}

bm_status bm_moments_plan(bm_isa isa, int64_t batch, int64_t pixels, int64_t channels, int64_t groups,
                          bm_plan **created) {
    moments_plan *plan = bm_plan_create(sizeof *plan, run);
    if (!plan) return BM_NO_MEMORY;
    const double elements = (double)batch * pixels * channels;
    plan->kernels = BM_PICK_KERNELS(bm_statistics, isa);
    plan->batch = channels ? batch : 0, plan->pixels = pixels, plan->channels = channels, plan->groups = groups;
    plan->row_pixels = bm_clamp(NARROW_ROW / bm_max(channels, 1), 1, bm_max(pixels, 1));
    plan->parts = bm_clamp(bm_min(pixels * channels / PART_ELEMENTS, pixels / 64), 1, MOST_PARTS);
    plan->pitch = bm_round_up(plan->row_pixels * channels, BM_STATISTICS_SLACK);
    plan->threads = bm_threads_for(elements / 4);
    plan->base.cost.work = 2 * elements + 16.0 * batch * plan->pitch;
    plan->base.cost.scratch_bytes = 2 * plan->batch * plan->parts * plan->pitch * sizeof(double);
    *created = &plan->base;
    return BM_OK;
}
