// The boundary between the plans of quantized convolution, which are compiled once, and its tiles, which are compiled
// for each instruction set. A plan gives a kernel a job: one block of output channels for a run of pixels. The kernel
// covers it with tiles, each a few pixels (its rows) by up to four vectors of channels, whose sums stay in registers.
// A tile takes steps, each adding one dot product to every sum, and its epilogue then turns the sums into output.
#pragma once

#include "base/compiler.h"
#include "conv/int8/dense/outliers.h"
#include "simd/isa.h"

// What happens to a sum on its way to the output.
typedef struct {
    bm_dtype output_type, residual_type;
    int32_t output_zero, residual_zero;
    float residual_factor, low_before_sum, high_before_sum, low, high;
    bool has_residual, has_float_bias, round_down, integers_only;
    bool wide_bias; // in some channel, the integer bias or an integer output's zero point could overflow the sum
    // The common case, which the tiles finish in registers: bytes out, nearest rounding, and no value near 2^31.
    // Its per-channel values are in the order of the tile's lanes; otherwise they are in channel order.
    bool in_registers;
    bool clamps_before_sum, adjusts_bytes;
    // The output's zero point as two words, and its limits and sign flip as four bytes, ready to fill a vector.
    // The tiles compute the output as uint8, and flip its top bit last if it is int8.
    uint32_t zero_words, low_bytes, high_bytes, flip_bytes;
} bm_epilogue;

// Which channel of a block each lane of a tile's vectors holds.
typedef enum {
    BM_BY_VECTOR, // dense: vector * LANES + lane
    BM_BY_BLOCK,  // depthwise: as zipping bytes leaves them, which packing undoes
    BM_BY_LANE,   // grouped: lane * 4 + vector, so that a lane's four channels share their inputs
} bm_lane_order;

// A block's channel arrays, one after another. Each has a 32-bit value for each of the block's `slots` channels.
enum { BM_START, BM_MULTIPLIER, BM_FLOAT_BIAS, BM_WIDE_BIAS, BM_WEIGHT_ZERO, BM_CHANNEL_ARRAYS };

// Consecutive steps of a dense tile.
typedef struct {
    int64_t first, count;   // rows of the block's weights
    const int32_t *offsets; // what each of them reads, as in `step_offsets`
} bm_step_span;

typedef struct {
    const uint8_t *input;         // at the block's first input channel; readable a vector past what is used
    const int32_t *pixel_offsets; // bytes from `input` to each pixel's window
    const int32_t *step_offsets;  // bytes from a window's start to what each step reads
    int64_t pixels, steps;
    const uint8_t *weights;
    const int32_t *start; // the sums' first values, in the order of the lanes
    const int32_t *channel_arrays;
    int64_t slots;

    const bm_epilogue *epilogue;
    uint8_t *output; // at the first pixel and the block's first channel, like `residual`
    const uint8_t *residual;
    int64_t output_pitch; // elements between pixels
    int channels;
    bool wide_bias; // this block has biases that were too large to start the sums with

    // Dense
    const bm_step_span *spans; // the steps to take, in place of all
    int64_t span_count;
    const bm_split_input *split;   // NULL unless the algorithm is dense_outliers
    const int64_t *output_offsets; // elements to each row of a tile; or with a pitch of 0, to each pixel of the job
    const int32_t *window_sums;    // for each pixel, if the layout has window sums; else NULL

    // Grouped
    const int32_t
        *lane_sources; // [rounds][LANES]: which 4 bytes of the block's input each lane reads; NULL for its own
    int64_t rounds;

    // Depthwise: `lines` lines of `pixels` each; line i starts at pixel_offsets[i * line_pixels]
    int64_t lines, line_pixels, line_pitch; // the pitch is in output elements
    int64_t pixel_step;                     // input bytes between output pixels
} bm_conv_job;

typedef void bm_conv_kernel(const bm_conv_job *job);

typedef struct {
    // By the vectors in a block. `by_dots` is for dense. `otherwise` is for dense_pairs and dense_outliers, or for
    // dense_matrices: no instruction set has both.
    bm_conv_kernel *by_dots[5], *otherwise[5];
} bm_dense_kernels;

// All blocks for `job.pixels` output rows, on the caller's own input. `job.input` is at row 0, and the rest of
// `job` is for the first block of the first pixel; its `channels` and `pixel_step` cover all folded pixels.
typedef struct {
    bm_conv_job job;
    int64_t first_row, rows;     // the first input row to read, and the image's rows; others are padding
    int64_t row_step, row_bytes; // of the input
    int64_t row_elements;        // of the output
    int64_t first_tap, tap_step; // input bytes from a row's start to its first window, and between taps
    int64_t pixel_bytes, gap;    // of the input; a stride leaves the gap between folded pixels
    uint32_t flip_bytes, padding_bytes;
} bm_sliding_job;

// Whether the tile of this size and vertical stride has the registers to fold pixels that are not neighbours.
BM_INLINE bool bm_slides_over_gaps(int64_t size, int64_t stride) { return size == 3 && stride == 2; }

// A dot product covers four taps of a kernel row. The fifth tap of each row would need one to itself, so the last
// column's taps are stacked into two dot products instead: a 5x5 window takes 7, not 10.
BM_INLINE bool bm_stacks_last_column(int64_t size) { return size == 5; }

// The dot products for one sum.
BM_INLINE int64_t bm_sliding_steps(int64_t size) {
    return bm_stacks_last_column(size) ? size + bm_divide_up(size, 4) : size * bm_divide_up(size, 4);
}

typedef void bm_sliding_kernel(const bm_sliding_job *task);

typedef struct {
    bm_sliding_kernel *by_size_and_stride[8][3]; // NULL where there is none
} bm_sliding_kernels;

BM_DECLARE_DOT_PRODUCT_KERNELS(const bm_dense_kernels, bm_dense);
BM_DECLARE_DOT_PRODUCT_KERNELS(bm_conv_kernel, bm_grouped);
BM_DECLARE_DOT_PRODUCT_KERNELS(bm_conv_kernel, bm_depthwise);
BM_DECLARE_DOT_PRODUCT_KERNELS(const bm_sliding_kernels, bm_sliding);
