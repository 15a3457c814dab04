// The tiles of Winograd's F(2x2, 3x3), in integers: a faster way through a dense 3x3 layer on the instruction sets that
// multiply 16-bit words. plan.c hands them patches, each 2x2 outputs made from 4x4 inputs. A patch takes 16 products
// for each input channel, not 36.
//
// Along one axis, the inputs (a, b, c, d) become (a - c, b + c, c - b, b - d), and the weights (u, v, w) become
// (2u, u + v + w, u - v + w, 2w). Of the four products, m0 + m1 + m2 is twice the first output, and m1 - m2 - m3 twice
// the second. Inputs (1, 2, 3, 4) and weights (5, 6, 7) give the products (-20, 90, 6, -28), and so 2 * 38 and 2 * 56.
// Along both axes there are 16 terms, each a plane: a matrix product of its own over the input channels. The results
// transform back into four times the exact sums, so a shift finishes them and nothing is rounded.
//
// The weights are transformed as they are needed, from the dense packed form. That form therefore stays small, and also
// serves the input sizes for which Winograd does not pay.
#pragma once

#include "conv/int8/job.h"

enum { BM_PATCH_SIDE = 4, BM_PLANES = BM_PATCH_SIDE * BM_PATCH_SIDE, BM_WINOGRAD_MOST_DEPTH = 4096 };

// Four times any sum of products must fit in an int32.
#define BM_WINOGRAD_LARGEST_SUM (INT32_MAX / 4)

typedef struct {
    int64_t at;         // output elements from the job's first to this patch's
    int lines, columns; // 2, or 1 at the edge of the output
} bm_patch;

// Three buffers of BM_PLANES planes, and the bytes between the planes of each.
typedef struct {
    uint8_t *inputs;   // [plane][patch][slice][channel], int16
    uint8_t *weights;  // [plane][step][vector][lane][2], int16
    uint8_t *products; // [plane][patch][vector][lane], int32
    int64_t input_plane, weight_plane, product_plane;
    int64_t slices, channels; // the taps of the outermost axis, and the inputs of a group, an even number
    int64_t patch_bytes;      // in a plane of inputs
    int64_t weight_steps;     // how many pairs of channels the planes of weights hold at a time
    int64_t line_pitch;       // output elements between a patch's lines; the job's output offsets are its columns'
    bool byte_weights;        // then, of each four channels, the even two make one step and the odd two the next
} bm_winograd_planes;

typedef struct {
    // Fills one slice of one patch from its 4x4 pixels. It may write a vector past that slice.
    void (*transform_inputs)(const bm_winograd_planes *planes, int64_t patch, int64_t slice,
                             const uint8_t *const pixels[BM_PLANES], uint8_t flip);
    // One block of output channels, `vectors` wide, for `job->pixels` patches.
    void (*convolve)(const bm_winograd_planes *planes, const bm_conv_job *job, int vectors, const bm_patch *patches);
} bm_winograd_kernels;

BM_DECLARE_KERNELS(const bm_winograd_kernels, bm_winograd);
