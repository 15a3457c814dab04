// Float convolution at stride 1 by Winograd's algorithm, for networks. pack.c transforms the weights once, plan.c cuts
// the image into bands of patches, and kernels.c computes a band.
//
// Take a 3x3 window and a patch of 4x4 outputs, which reads 6x6 inputs. Transforming the inputs gives one value for
// each of 36 "points" and each channel. At each point, the convolution is then a plain matrix product over the
// channels, and a second transform turns the products into the patch's outputs. The patch so takes 36 products for a
// pair of channels where the direct way takes 144, and in return the weights grow fourfold. A window that is one line,
// as in speech models, is transformed along that axis alone.
//
// Every step has one order of operations, so the bits are the same on every CPU. They are not those of FloatConv.
//
//   bm_winograd_layout
//   for each panel of outputs:   float bias[width], weights[point][input channel][width]
//
// A panel is one tile wide, except that the last is only as many vectors as it needs.
#pragma once

#include "base/compiler.h"
#include "base/packed.h"
#include "simd/isa.h"

// Each form: the axes that are transformed, the window's taps along them, and the patch's outputs along them.
#define BM_FOR_EACH_WINOGRAD_FORM(X) X(2, 3, 2) X(2, 3, 4) X(2, 5, 2) X(1, 3, 4) X(1, 5, 4) X(1, 7, 2)

enum { BM_WINOGRAD_TILE_ROWS = 6, BM_WINOGRAD_MOST_SIDE = 8, BM_WINOGRAD_MOST_POINTS = 36 };

// The `side` points of an axis, which are its taps plus its outputs less one, are 0, pairs of opposite numbers, and
// infinity. This is the positive one of a pair. For 6 points, these round less than the usual 1 and 2.
BM_INLINE float bm_winograd_point(int side, int pair) {
    return side == 4 ? 1 : side == 6 ? (pair ? 1.5f : 0.625f) : (pair == 0 ? 0.5f : pair);
}

typedef struct {
    bm_packed_header header;
    int axes, taps, patch; // the form
    bool runs_down;        // the window is one column, so the image is taken as if it were transposed
    bool has_residual;
    float low, high;
    int64_t points, padded_outputs, panel_width, panels, panel_floats, panels_at;
} bm_winograd_layout;

// One of the image's two axes. The steps are pixels between neighbours along it.
typedef struct {
    int64_t inputs, outputs, pad, input_step, output_step, patches;
} bm_winograd_axis;

// Some patches, counted along lines, then down the image, then through the batch.
typedef struct {
    const bm_winograd_layout *layout;
    bm_winograd_axis down, across;
    bm_activation activation;
    int64_t first_patch, patches;
    int64_t channel_pitch, point_pitch; // of `transformed`, in floats
    float *transformed;                 // [point][patch][channel]
    float *products;                    // [patch][point][panel width]
    const float *zeros;                 // one pixel, which stands in for the padding
} bm_winograd_band;

typedef struct {
    // Transforms a range of the channels of x, which become those from `channel` on.
    void (*transform_inputs)(const bm_winograd_band *band, const float *x, const bm_channel_range *range,
                             int64_t channel);
    // Multiplies by one panel, and writes its outputs. `residual` may be NULL, or `y` itself.
    void (*compute_panel)(const bm_winograd_band *band, int64_t panel, const float *residual, float *y);
} bm_float_winograd_kernels;

BM_DECLARE_KERNELS(bm_float_winograd_kernels, bm_float_winograd);
