// Float convolution at stride 1 by Winograd's algorithm. pack.c transforms the weights once, plan.c cuts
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
// The packed weights are [panel of outputs][point], each a matrix of [input channel][the panel's outputs].
#pragma once

#include "conv/float/layout.h"

// Each form: the axes that are transformed, the window's taps along them, and the patch's outputs along them.
#define BM_FOR_EACH_WINOGRAD_FORM(X) X(2, 3, 2) X(2, 3, 4) X(2, 5, 2) X(1, 3, 4) X(1, 5, 4) X(1, 7, 2)

enum { BM_WINOGRAD_MOST_SIDE = 8, BM_WINOGRAD_MOST_POINTS = 36 };

// The `side` points of an axis, which are its taps plus its outputs less one, are 0, pairs of opposite numbers, and
// infinity. This is the positive one of a pair. For 6 points, these round less than the usual 1 and 2.
BM_INLINE float bm_winograd_point(int side, int pair) {
    return side == 4 ? 1 : side == 6 ? (pair ? 1.5f : 0.625f) : (pair == 0 ? 0.5f : pair);
}

typedef struct {
    int axes, taps, patch;
} bm_winograd_form;

BM_INLINE bm_winograd_form bm_winograd_form_of(const bm_product_options *options) {
    const int64_t *kernel = options->shape.window.kernel;
    return (bm_winograd_form){kernel[1] == kernel[2] ? 2 : 1, bm_max(kernel[1], kernel[2]), options->patch};
}

BM_INLINE int bm_winograd_points(const bm_product_options *options) {
    const bm_winograd_form form = bm_winograd_form_of(options);
    const int side = form.taps + form.patch - 1;
    return form.axes == 2 ? side * side : side;
}

bool bm_has_winograd_form(const bm_product_options *options);

// Where the matrix of one point starts in the packed weights, for the `count` outputs of the panel at `column`.
BM_INLINE int64_t bm_winograd_matrix_at(const bm_float_layout *layout, int points, int64_t column, int64_t count,
                                        int point) {
    return layout->weights_at + points * bm_packed_bytes(&layout->matrix, column) +
           point * bm_packed_bytes(&layout->matrix, count);
}

// One of the image's two axes. The steps are pixels between neighbours along it.
typedef struct {
    int64_t inputs, outputs, pad, input_step, output_step, patches;
} bm_winograd_axis;

// Some patches, counted along lines, then down the image, then through the batch.
typedef struct {
    const bm_float_layout *layout;
    bm_winograd_form form;
    bm_winograd_axis down, across;
    int64_t first_patch, patches;
    const float *zeros; // one pixel, which stands in for the padding
} bm_winograd_band;

typedef struct {
    // Transforms a range of the channels of x, for one of the band's patches. Its points go `pitch` floats apart.
    void (*transform_inputs)(const bm_winograd_band *band, int64_t patch, const float *x, const bm_channel_range *range,
                             float *to, int64_t pitch);
    // Writes `columns` channels of the outputs, from products of [patch][point][width].
    void (*transform_outputs)(const bm_winograd_band *band, const float *products, int width, int columns,
                              const bm_outputs *outputs);
} bm_float_winograd_kernels;

BM_DECLARE_KERNELS(const bm_float_winograd_kernels, bm_float_winograd);
