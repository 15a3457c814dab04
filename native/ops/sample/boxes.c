// RoiAlign and MaxRoiPool. Threads share the rows of bins. The boxes are data, so their images and corners are checked.
#include "base/offsets.h"
#include "ops/sample/taps.h"

#include <inttypes.h>

// The most taps that one bin can have along an axis of `size`.
static int64_t most_bin_taps(const bm_roi_options *options, int64_t size) {
    return options->mode != BM_ROI_POOL && options->samples ? 2 * options->samples : 4 * size + 16;
}

// One bin along one axis.
typedef struct {
    bm_tap *taps;
    int64_t count;
    bool misses; // some of its samples lie outside the image, and count as zeros
} bin_axis;

// For an average, samples that share a pixel share its tap.
static void add_tap(bin_axis *bin, bool merges, int64_t offset, float weight) {
    for (int64_t k = bm_max(bin->count - 2, 0); merges && k < bin->count; k++) {
        if (bin->taps[k].offset == offset) {
            bin->taps[k].weight += weight;
            return;
        }
    }
    bin->taps[bin->count++] = (bm_tap){offset, weight};
}

static void align_bin(const bm_roi_options *options, float start, float end, int axis, int64_t index, int64_t stride,
                      bin_axis *bin) {
    const float shift = options->half_pixel ? 0.5f : 0;
    start = start * options->scale - shift, end = end * options->scale - shift;
    const float length = (options->half_pixel || end - start > 1 ? end - start : 1) / options->bins[axis];
    const int64_t samples = options->samples ? options->samples : (int64_t)ceilf(length), size = options->sizes[axis];
    const bool averages = options->mode == BM_ROI_AVERAGE;
    const float first = start + index * length, share = averages && samples > 0 ? 1.0f / samples : 1;
    // A box may be far larger than the image, so the samples that surely lie before it are not visited.
    const int64_t skipped =
        !options->samples && samples > 1 ? bm_max((int64_t)((-4 - first) / length * samples), 0) : 0;
    int64_t taken = 0;
    for (int64_t i = skipped; i < samples && 2 * taken < most_bin_taps(options, size); i++) {
        const float position = first + (i + 0.5f) * length / samples;
        if (position > size && length > 0) break;
        if (position < -1 || position > size || !size) continue;
        const int64_t low = bm_clamp((int64_t)position, 0, size - 1), high = bm_min(low + 1, size - 1);
        const float after = low == high || position < 0 ? 0 : position - low;
        add_tap(bin, averages, low * stride, (1 - after) * share);
        add_tap(bin, averages, high * stride, after * share);
        taken++;
    }
    bin->misses = !taken || taken < samples;
}

static void pool_bin(const bm_roi_options *options, float start, float end, int axis, int64_t index, int64_t stride,
                     bin_axis *bin) {
    const int64_t first = (int64_t)roundf(start * options->scale), last = (int64_t)roundf(end * options->scale);
    const float length = (float)bm_max(last - first + 1, 1) / options->bins[axis];
    const int64_t stop = bm_min(first + (int64_t)ceilf((index + 1) * length), options->sizes[axis]);
    for (int64_t at = bm_max(first + (int64_t)(index * length), 0); at < stop; at++)
        add_tap(bin, false, at * stride, 1);
    bin->misses = !bin->count;
}

// One row of one box's bins. `room` holds the most taps of both axes.
static void bins(const bm_roi_options *options, const float *image, const float box[4], int64_t row, bm_tap *room,
                 float *y) {
    const int64_t channels = options->channels;
    const bool highest = options->mode != BM_ROI_AVERAGE;
    __auto_type find = options->mode == BM_ROI_POOL ? pool_bin : align_bin;
    bin_axis down = {.taps = room};
    find(options, box[1], box[3], 0, row, options->sizes[1] * channels, &down);
    for (int64_t column = 0; column < options->bins[1]; column++, y += channels) {
        bin_axis across = {.taps = room + down.count};
        find(options, box[0], box[2], 1, column, channels, &across);
        const float initial = highest && !down.misses && !across.misses ? -INFINITY : 0;
        int64_t left = down.count * across.count, i = 0, j = 0;
        for (bool continues = false; left || !continues; continues = true) {
            bm_tap taps[MOST_TAPS];
            const int count = bm_min(left, MOST_TAPS);
            for (int k = 0; k < count; k++) {
                taps[k] =
                    (bm_tap){down.taps[j].offset + across.taps[i].offset, down.taps[j].weight * across.taps[i].weight};
                if (++i == across.count) i = 0, j++;
            }
            if (highest)
                combine(image, taps, count, channels, true, continues, initial, y);
            else
                combine(image, taps, count, channels, false, continues, initial, y);
            left -= count;
        }
    }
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
    const bm_roi_options *options = fields;
    const int64_t image_floats = options->sizes[0] * options->sizes[1] * options->channels;
    for (int64_t row = task->first; row < task->end; row++) {
        box next;
        if (read_box(options, task->inputs, row / options->bins[0], &next)) {
            *task->refused = true;
            return;
        }
        bins(options, (const float *)task->inputs[0] + next.image * image_floats, next.corners, row % options->bins[0],
             task->thread_scratch, (float *)task->output + row * options->bins[1] * options->channels);
    }
}

static bm_status check_boxes(const void *fields, const bm_op_task *call) {
    const bm_roi_options *options = fields;
    for (int64_t number = 0; number < options->boxes; number++)
        if (read_box(options, call->inputs, number, &(box){0})) return BM_INVALID;
    return BM_OK;
}

BM_PLANNER(bm_roi_plan, bm_roi_options) {
    // Without a fixed number of samples, the work depends on the boxes. This counts boxes as large as the image.
    double taps = options->boxes;
    for (int axis = 0; axis < 2; axis++)
        taps *= options->samples
                    ? 2.0 * options->samples * options->bins[axis]
                    : (options->mode == BM_ROI_MAX ? 4.0 : 1.0) * options->sizes[axis] + 2.0 * options->bins[axis];
    bm_operator op = sampling(sample_bins, options->boxes * options->bins[0], taps, options->channels);
    op.check = check_boxes;
    op.thread_scratch_bytes =
        (most_bin_taps(options, options->sizes[0]) + most_bin_taps(options, options->sizes[1])) * sizeof(bm_tap);
    return bm_plan_operator(&op, options, sizeof *options, created);
}
