// Lets the dense tiles skip the taps that lie in the padding: a fifth of the work on a 7x7 image, and most of it at a
// large dilation. A box's pixels are sorted into zones, each a rectangle whose windows have the same taps inside the
// input, and each zone runs on those taps alone.
#pragma once

#include "conv/layout.h"
#include "staging/regions.h"

typedef struct {
    uint64_t taps; // a bit for each, in row-major order
    int32_t first, pixels;
} bm_zone;

// The largest zone comes first: its full tiles are the best at hiding the wait for the weights.
typedef struct {
    int64_t count;
    bm_zone *zones;
    int64_t *output_offsets;
    int32_t *pixel_offsets;
} bm_zones;

enum { BM_ZONE_BYTES_PER_PIXEL = sizeof(bm_zone) + sizeof(int64_t) + sizeof(int32_t) };

// Whether skipping saves more than sorting costs.
bool bm_zones_pay(const bm_conv_layout *layout, const bm_extents *extents);

// The result lives in the box's scratch.
bm_zones bm_find_zones(const bm_box_plan *plan, const bm_box *box, int64_t output_pitch);

// Runs one block's job for the whole box.
void bm_run_zones(const bm_conv_layout *layout, const bm_zones *zones, bm_conv_kernel *kernel, bm_conv_job job);
