// Float 3x3 convolution at stride 1 by Winograd's algorithm, for networks. pack.c transforms the weights once, plan.c
// cuts the image into bands of patches, and kernels.c computes a band.
//
// A patch is 2x2 or 4x4 outputs, which read 4x4 or 6x6 inputs. Transforming the inputs gives one value for each of
// those 16 or 36 "points" and each channel. At each point, the convolution is then a plain matrix product over the
// channels, and a second transform turns the products into the patch's outputs. A 4x4 patch so takes 36 products for a
// pair of channels where the direct way takes 144, and in return the weights grow fourfold.
//
// Every step has one order of operations, so the bits are the same on every CPU. They are not those of FloatConv.
//
//   bm_winograd_layout
//   for each panel of outputs:   float bias[width], weights[point][input channel][width]
#pragma once

#include "base/packed.h"
#include "simd/isa.h"

// The 4x4 patch evaluates its polynomials at 0, +-NEAR, +-FAR and infinity. These round less than the usual 1 and 2.
#define BM_WINOGRAD_NEAR 0.625f
#define BM_WINOGRAD_FAR 1.5f

enum { BM_WINOGRAD_TILE_ROWS = 6 };

typedef struct {
    bm_packed_header header;
    int patch; // outputs along one side
    bool has_residual;
    float low, high;
    int64_t panel_width, panels, panel_floats, panels_at;
} bm_winograd_layout;

// Some patches, counted along lines, then down the image, then through the batch.
typedef struct {
    const bm_winograd_layout *layout;
    const bm_extents *extents;
    int64_t first_patch, patches, patches_across, patches_down;
    int64_t channel_pitch, point_pitch; // of `transformed`, in floats
    float *transformed;                 // [point][patch][channel]
    float *products;                    // [patch][point][panel width]
    const float *zeros;                 // one pixel, which stands in for the padding
} bm_winograd_band;

typedef struct {
    void (*transform_inputs)(const bm_winograd_band *band, const float *x);
    // Multiplies by one panel, and writes its outputs. `residual` may be NULL, or `y` itself.
    void (*compute_panel)(const bm_winograd_band *band, int64_t panel, const float *residual, float *y);
} bm_float_winograd_kernels;

BM_DECLARE_KERNELS(bm_float_winograd_kernels, bm_float_winograd);
