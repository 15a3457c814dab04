// Where each output position of a resized axis lies in the input, and the weights of its neighbours there.
#include "ops/resize/taps.h"

#include "base/compiler.h"

#include <math.h>
#include <string.h>

static float scale_of(const bm_resize_axis *axis) {
    return axis->scale ? (float)axis->scale : (float)axis->output / (float)axis->input;
}

static bool is_unchanged(const bm_resize_options *options, const bm_resize_axis *axis) {
    const bool is_cropped = options->coordinates == BM_TF_CROP_AND_RESIZE && axis->region_end;
    return axis->input == axis->output && scale_of(axis) == 1 && !is_cropped;
}

// In float32, as ONNX Runtime and PyTorch compute it, so that a position on the edge of two pixels picks the same one.
static float position_of(const bm_resize_options *options, const bm_resize_axis *axis, const float *region, float at) {
    const float scale = scale_of(axis), input = axis->input, output = axis->output;
    switch (options->coordinates) {
    case BM_HALF_PIXEL:
        return (at + 0.5f) / scale - 0.5f;
    case BM_HALF_PIXEL_SYMMETRIC:
        return (float)(input / 2 * (1 - output / (scale * input)) + (at + 0.5) / scale - 0.5);
    case BM_PYTORCH_HALF_PIXEL:
        return output > 1 ? (at + 0.5f) / scale - 0.5f : 0;
    case BM_ALIGN_CORNERS:
        return output > 1 ? at * (input - 1) / (output - 1) : 0;
    case BM_TF_HALF_PIXEL_FOR_NN:
        return (at + 0.5f) / scale;
    case BM_TF_CROP_AND_RESIZE: {
        const float start = region[axis->region_start], end = region[axis->region_end];
        return output > 1 ? start * (input - 1) + at * (end - start) * (input - 1) / (output - 1)
                          : 0.5f * (start + end) * (input - 1);
    }
    default:
        return at / scale;
    }
}

// The library's floor is a call on the oldest CPUs that this file is compiled for.
static int64_t floor_of(double value) { return (int64_t)value - ((int64_t)value > value); }

static int64_t nearest_to(double position, bm_resize_rounding rounding, bool shrinks) {
    const double tie = 1e-6; // a position this close to halfway would lie on it, but for float32's rounding
    switch (rounding) {
    case BM_ROUND_PREFER_FLOOR:
        return -floor_of(0.5 + tie - position);
    case BM_ROUND_PREFER_CEIL:
        return floor_of(position + 0.5 + tie);
    default:
        return rounding == BM_CEIL || (rounding == BM_CEIL_IF_SHRINKING && shrinks) ? -floor_of(-position)
                                                                                    : floor_of(position);
    }
}

// Antialiasing widens the filter by the factor by which the axis shrinks.
static double filter_scale(const bm_resize_options *options, const bm_resize_axis *axis) {
    return options->antialias && scale_of(axis) < 1 ? scale_of(axis) : 1;
}

static double filter_radius(const bm_resize_options *options, const bm_resize_axis *axis) {
    return (options->interpolation == BM_CUBIC ? 2 : 1) / filter_scale(options, axis);
}

static double filter_at(const bm_resize_options *options, double distance) {
    if (options->interpolation == BM_LINEAR) return distance < 1 ? 1 - distance : 0;
    const double a = options->cubic_coefficient;
    if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
    return distance < 2 ? a * (((distance - 5) * distance + 8) * distance - 4) : 0;
}

int64_t bm_resize_tap_count(const bm_resize_options *options, const bm_resize_axis *axis) {
    if (options->interpolation == BM_NEAREST || is_unchanged(options, axis)) return 1;
    return (int64_t)fmin(axis->input, ceil(2 * filter_radius(options, axis)));
}

// A tap that lies past an edge adds its weight to the pixel at that edge. Returns the first pixel.
static int64_t weigh(const bm_resize_options *options, const bm_resize_axis *axis, double position, int64_t count,
                     float *weights) {
    const double radius = filter_radius(options, axis), scale = filter_scale(options, axis);
    const int64_t start = floor_of(position - radius) + 1, first = bm_clamp(start, 0, axis->input - count);
    double total = 0;
    memset(weights, 0, count * sizeof *weights);
    for (int64_t at = start; at < position + radius; at++) {
        if (options->exclude_outside && (at < 0 || at >= axis->input)) continue;
        const double weight = filter_at(options, fabs(at - position) * scale);
        weights[bm_clamp(at - first, 0, count - 1)] += (float)weight;
        total += weight;
    }
    if ((options->antialias || options->exclude_outside) && total)
        for (int64_t k = 0; k < count; k++) weights[k] = (float)(weights[k] / total);
    return first;
}

void bm_resize_find_taps(const bm_resize_options *options, const bm_resize_axis *axis, const float *region,
                         const bm_resize_taps *taps) {
    const bool unchanged = is_unchanged(options, axis), shrinks = scale_of(axis) < 1;
    for (int64_t i = 0; i < axis->output; i++) {
        double position = unchanged ? (double)i : position_of(options, axis, region, i);
        taps->outside[i] =
            options->coordinates == BM_TF_CROP_AND_RESIZE && !(position >= 0 && position <= axis->input - 1);
        if (taps->outside[i]) position = 0;
        if (unchanged || options->interpolation == BM_NEAREST) {
            taps->first[i] = bm_clamp(nearest_to(position, options->rounding, shrinks), 0, axis->input - 1);
            taps->weights[i] = 1;
        } else {
            taps->first[i] = weigh(options, axis, position, taps->count, taps->weights + i * taps->count);
        }
    }
}
