// The kernel that run.c stages a region with, one line at a time. It copies input pixels into scratch, with their
// padding, in the form that the tiles read.
#pragma once

#include "simd/isa.h"

typedef enum { BM_STAGE_BYTES, BM_STAGE_BYTES_AS_WORDS, BM_STAGE_HALVES_AS_FLOATS } bm_stage_conversion;

typedef struct {
    bm_stage_conversion conversion; // the last two double the size
    uint8_t flip;                   // xored into each source byte
    uint32_t padding;               // four staged bytes of padding
} bm_stage_format;

// Writes `before` bytes of padding, `bytes` made from `source`, and `after` bytes of padding.
// It may write up to 64 bytes past that, but reads nothing past the source.
typedef void bm_stage_line(const bm_stage_format *format, uint8_t *staged, int64_t before, const uint8_t *source,
                           int64_t bytes, int64_t after);

// Where the pixels of a joined input come from. `tensors` are the plan's inputs.
typedef struct {
    const bm_joined_input *input;
    const void *const *tensors;
    int element_bytes;
} bm_stage_sources;

// Which of a plan's inputs is the residual. `input` may be NULL.
static inline int bm_residual_index(const bm_joined_input *input) {
    return input && input->range_count ? input->range_count + 2 * input->normalizes : 1;
}

// Writes `count` pixels of a joined input from `first` on, without padding. It reads and writes as bm_stage_line does.
typedef void bm_stage_joined(const bm_stage_format *format, uint8_t *staged, const bm_stage_sources *sources,
                             int64_t first, int64_t count);

typedef struct {
    bm_stage_line *line;
    bm_stage_joined *joined;
} bm_stage_kernels;

BM_DECLARE_KERNELS(const bm_stage_kernels, bm_stage);
