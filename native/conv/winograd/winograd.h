// Winograd's F(2x2, 3x3) in integers, for the instruction sets that multiply 16-bit words: a patch of 2x2 outputs takes
// 16 products for each input channel, not 36. The inputs and the weights are each transformed into 16 planes, each
// plane is a matrix product, and the 16 results transform back into four times the exact sums.
//
// Weights are transformed as they are needed, from the dense family's packed form, which therefore stays small and
// also serves the input sizes for which this does not pay.
#pragma once

#include "conv/job.h"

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

BM_DECLARE_KERNELS(bm_winograd_kernels, bm_winograd);
