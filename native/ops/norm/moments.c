// The mean and the variance of each group of channels of each image. A map applies them, along with whatever follows.
//
// An image is summed in parts, which threads share. Their number follows from the image's shape alone, so neither the
// threads nor the batch change a result. Each lane sums one column in order, so nor does the width of a vector.
#include "base/operator.h"
#include "simd/simd.h"

enum { PART_ELEMENTS = 1 << 16, MOST_PARTS = 16, NARROW_ROW = 64, BLOCK_ROWS = 32, BLOCK_VECTORS = 4 };

// Squares of values far from zero would lose a small variance in float32. So a block is summed relative to its first
// row, and only the totals are shifted back, in float64.
BM_INLINE void add_block(const float *x, int rows, int64_t width, int vectors, int lanes, double *sums,
                         double *squares) {
    vf origins[BLOCK_VECTORS], firsts[BLOCK_VECTORS] = {0}, seconds[BLOCK_VECTORS] = {0};
    BM_UNROLLED (v, vectors) origins[v] = vf_load_lanes(x + v * LANES, lanes);
    for (int row = 1; row < rows; row++) {
        BM_UNROLLED (v, vectors) {
            const vf distance = vf_load_lanes(x + row * width + v * LANES, lanes) - origins[v];
            firsts[v] += distance, seconds[v] += distance * distance;
        }
    }
    BM_UNROLLED (v, vectors) {
        const vd origin = __builtin_convertvector(origins[v], vd), first = __builtin_convertvector(firsts[v], vd);
        const vd total = origin * (double)rows + first;
        vd sum, square;
        memcpy(&sum, sums + v * LANES, sizeof sum), memcpy(&square, squares + v * LANES, sizeof square);
        sum += total, square += __builtin_convertvector(seconds[v], vd) + origin * (total + first);
        memcpy(sums + v * LANES, &sum, sizeof sum), memcpy(squares + v * LANES, &square, sizeof square);
    }
}

static void add_moments(const float *x, int64_t rows, int64_t width, double *sums, double *squares) {
    for (; rows > 0; rows -= BLOCK_ROWS) {
#define BLOCK(vectors, lanes)                                                                                          \
    add_block(x + at, bm_min(rows, BLOCK_ROWS), width, vectors, lanes, sums + at, squares + at)
        int64_t at = 0;
        for (; at + BLOCK_VECTORS * LANES <= width; at += BLOCK_VECTORS * LANES) BLOCK(BLOCK_VECTORS, LANES);
        for (; at + LANES <= width; at += LANES) BLOCK(1, LANES);
        if (at < width) BLOCK(1, width - at);
        x += bm_min(rows, BLOCK_ROWS) * width;
    }
}

typedef struct {
    int64_t batch, pixels, channels, groups;
    int64_t row_pixels; // narrow pixels lie side by side in a row, to fill the vectors
    int64_t parts, pitch;
} moments_plan;

// The scratch holds doubles: [batch][parts][sums, squares][pitch].
static void sum_part(const void *fields, const bm_op_task *task, int64_t unit) {
    const moments_plan *plan = fields;
    const int64_t part = unit % plan->parts, rows = plan->pixels / plan->row_pixels;
    const int64_t width = plan->row_pixels * plan->channels, rest = plan->pixels % plan->row_pixels * plan->channels;
    const int64_t start = bm_part_start(rows, plan->parts, part), end = bm_part_start(rows, plan->parts, part + 1);
    const float *image = (const float *)task->inputs[0] + unit / plan->parts * plan->pixels * plan->channels;
    double *sums = (double *)task->scratch + 2 * unit * plan->pitch, *squares = sums + plan->pitch;
    memset(sums, 0, 2 * plan->pitch * sizeof *sums);
    add_moments(image + start * width, end - start, width, sums, squares);
    if (part == plan->parts - 1) add_moments(image + end * width, 1, rest, sums, squares);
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

BM_PLANNER(bm_moments_plan, bm_moments_options) {
    const int64_t batch = options->batch, pixels = options->pixels, channels = options->channels;
    moments_plan plan = {channels ? batch : 0, pixels, channels, .groups = options->groups};
    plan.row_pixels = bm_clamp(NARROW_ROW / bm_max(channels, 1), 1, bm_max(pixels, 1));
    plan.parts = bm_clamp(bm_min(pixels * channels / PART_ELEMENTS, pixels / 64), 1, MOST_PARTS);
    plan.pitch = bm_round_up(plan.row_pixels * channels, LANES);
    const double elements = (double)batch * pixels * channels;
    const bm_operator op = {
        .unit = sum_part,
        .finish = finish_images,
        .units = plan.batch * plan.parts,
        .cycles = elements / 4,
        .work = 2 * elements + 16.0 * batch * plan.pitch,
        .scratch_bytes = 2 * plan.batch * plan.parts * plan.pitch * sizeof(double),
    };
    return bm_plan_operator(&op, &plan, sizeof plan, created);
}
