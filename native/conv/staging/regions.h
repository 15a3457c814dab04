// How a convolution, quantized or float, is cut into tasks. An operator's plan starts with the plan made here, and
// supplies the function that computes a task.
//
// The output is cut into regions of consecutive pixels, small enough for their input to stay in the cache. Each is a
// band (runtime/threads/bands.h), so a task is some blocks of output channels for one region. It first stages the
// region's input: copies it into scratch, with its padding, in the form that the tiles read. The tiles then meet no
// edges, and need no im2col, because any input is at a pixel's offset plus a tap's offset.
//
// Take a 3x3 window with padding 1, on an image 4 pixels wide with 8 bytes in a pixel. A staged line is 6 pixels, or 48
// bytes. The pixels' offsets are 0, 8, 16, 24, 48, 56, ... and the taps' are 0, 8, 16, 48, 56, 64, 96, 104 and 112.
#pragma once

#include "conv/staging/stage.h"
#include "runtime/threads/bands.h"

typedef struct {
    bm_conv_shape shape;
    bm_isa isa;
    bm_stage_format format;
    int element_bytes;  // of the input
    bool reads_exactly; // the tiles read nothing past a window, so they may read the caller's buffer
    bool has_addend;
    int64_t blocks;
    int64_t weight_bytes;
    double pixel_cycles;               // about what one output pixel takes
    int64_t tile_pixels;               // a region within a line is a multiple of this
    int64_t region_bytes;              // staged input that a region should stay within,
    int64_t least_pixels, most_pixels; // unless it would have too few pixels to repay loading the weights
    int64_t least_own_pixels;          // unless 0, two threads that can each have so many never share a region
    int64_t pixel_scratch_bytes;       // what a worker needs besides the staged input
} bm_region_request;

// A staged axis is `runs` runs of `length` items. Usually it is one run, of all inputs that the region spans; where
// strides or dilations would leave most of those unused, it is one run for each window or each tap.
typedef struct {
    int64_t runs, run_step, length, item_step; // the steps are in input pixels
    int64_t pitch, pixel_step, tap_step;       // staged bytes between items, output pixels and taps
} bm_staged_axis;

typedef struct {
    bm_band band;                // its scratch starts after the staged input
    int64_t first_pixel, pixels; // of the whole output
    const uint8_t *input;
    int64_t input_bytes;
    const void *addend; // or NULL
} bm_region;

typedef struct bm_region_plan bm_region_plan;

typedef void bm_region_function(const bm_region_plan *plan, const bm_region *region, int64_t first, int64_t end);

// Axis 0 is the batch. A region spans one output of each axis before `cut_axis`, and all of each axis after it.
struct bm_region_plan {
    bm_band_plan cut;
    bm_region_function *compute;   // some blocks
    bm_region_function *prepare;   // if threads share each region: does for some pixels, from a tile's start on, what
                                   // `compute` would do for a new one
    bm_stage_line *stage_line;     // NULL if the tiles read the input where it is
    bm_stage_joined *stage_joined; // NULL unless the input is `joined`
    const bm_joined_input *joined;
    bm_stage_format format;
    bm_window window;
    int64_t input[4], output[4], region[4], pad[3];
    bm_staged_axis axes[4];
    bool has_addend; // a second input, shaped like the output
    int element_bytes, cut_axis;
    int64_t region_pixels, tile_pixels;
    int64_t pixel_bytes, input_bytes, staged_bytes; // `input_bytes` is of a whole region
    const int32_t *pixel_offsets;
    int32_t *step_offsets; // for the operator to fill
};

// The band functions of run.c, which stage a region's input and hand it to the operator's own.
bm_band_function bm_prepare_region, bm_compute_region;

// Makes a plan of `plan_bytes` that starts with a bm_region_plan, with room for `steps` step offsets.
bm_status bm_region_plan_create(const bm_region_request *request, const bm_extents *extents,
                                bm_region_function *compute, size_t plan_bytes, int64_t steps, bm_plan **plan);

// Makes the plan stage its regions from a joined input, which must outlive it. A plain input changes nothing.
void bm_join_region_input(bm_region_plan *plan, bm_isa isa, const bm_joined_input *input);

// Gives each worker more scratch, and returns where that starts in a region's.
int64_t bm_add_region_scratch(bm_region_plan *plan, int64_t bytes);

// Staged bytes from a window's start to a tap, counted in row-major order.
int32_t bm_tap_offset(const bm_region_plan *plan, int64_t tap);
