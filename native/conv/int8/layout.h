// The packed form of a quantized convolution. pack.c writes it once, and plans and tiles only read it. It holds offsets
// and no pointers, so it can be mapped from a file.
//
//   bm_conv_layout
//   a table           whatever the algorithm needs; its header says
//   for each block    [array][slot]: the 32-bit channel arrays of job.h, then any that the algorithm adds
//   for each block    the weights, less their zero point where that fits: int8 at depth 4, int16 at depth 2
//
// The tiles never subtract the input's zero point z. Since sum((x - z) * w) is sum(x * w) - z * sum(w), each sum starts
// at bias - z * sum(w), and the padding is filled with z. With z = 10, weights (2, 3) and no bias, a sum starts at -50.
// The inputs (11, 10) add 52, which leaves (11 - 10) * 2 + (10 - 10) * 3 = 2. Sums may wrap on the way, harmlessly.
#pragma once

#include "base/dtype.h"
#include "base/packed.h"
#include "bytemill.h"
#include "conv/int8/job.h"
#include "conv/staging/blocks.h"

// The rows of the table in algorithms.c.
typedef enum {
    BM_DENSE,
    BM_DENSE_PAIRS,
    BM_DENSE_OUTLIERS,
    BM_GROUPED,
    BM_DEPTHWISE_SLIDING,
    BM_DEPTHWISE_BALANCED,
    BM_DEPTHWISE,
    BM_DENSE_MATRICES,
    BM_CONV_ALGORITHM_COUNT,
} bm_conv_algorithm_id;

enum { BM_MOST_SLOTS = 64 };

typedef struct {
    bm_packed_header header;
    bm_conv_shape shape;
    int spatial_axes;
    bm_dtype weight_type, input_type;
    int32_t input_zero;         // as an unsigned byte
    int64_t largest_weight_sum; // the largest sum(|weight - zero point|) of any output channel
    int32_t largest_weight;     // the largest |weight - zero point|
    bm_epilogue epilogue;

    bm_conv_algorithm_id algorithm;
    bm_isa isa;
    int lanes;
    int depth; // weights in each lane of a packed vector
    int slots; // output channels that a block has room for
    int fold;  // the blocks cover the channels of this many neighbouring pixels; 1 unless depthwise
    int64_t blocks;
    int64_t block_groups; // unless dense: the whole groups in a block
    int64_t steps;        // turns of a tile's inner loop
    int64_t vector_bytes; // all the weights for one vector of a block
    int64_t extra_arrays; // channel arrays that the algorithm adds
    struct {
        int64_t segment_steps;
        bool window_sums; // the weights do not fit int8 less their zero point, so the tiles correct for it
        bool skips_taps;  // the tiles can skip taps that lie in the padding
        int64_t repeats;  // the steps that each block has room to repeat
    } dense;
    struct {
        int64_t rounds;
        bool permutes;
    } grouped;
    int64_t table_bytes;

    int64_t table_at, channel_arrays_at, weights_at, bytes; // from the start of this struct
} bm_conv_layout;

BM_INLINE int64_t bm_group_inputs(const bm_conv_layout *layout) {
    return layout->shape.in_channels / layout->shape.groups;
}
BM_INLINE int64_t bm_group_outputs(const bm_conv_layout *layout) {
    return layout->shape.out_channels / layout->shape.groups;
}
BM_INLINE bool bm_is_depthwise(const bm_conv_layout *layout) {
    return bm_group_inputs(layout) == 1 && bm_group_outputs(layout) == 1;
}

// Where a block's channel sits among the lanes of its vectors, counted across all of them.
BM_INLINE int bm_conv_slot(const bm_conv_layout *layout, bm_lane_order order, int channel) {
    if (order == BM_BY_LANE) return channel % 4 * layout->lanes + channel / 4;
    if (order == BM_BY_BLOCK) return channel / 4 % 4 * layout->lanes + channel / 16 * 4 + channel % 4;
    return channel;
}

// The tiles multiply inputs as uint8, or as int8 where the dot product wants that. Flipping a byte's top bit turns one
// into the other, and moves its zero point by the same 128. These give what to xor each input with, and the zero point
// afterwards, which is also the value of the padding.
BM_INLINE int bm_conv_signed_shift(const bm_conv_layout *layout) {
    return bm_isas[layout->isa].signed_inputs ? 128 : 0;
}
BM_INLINE int bm_conv_flip(const bm_conv_layout *layout) {
    return bm_unsigned_shift(layout->input_type) ^ bm_conv_signed_shift(layout);
}
BM_INLINE int bm_conv_padding(const bm_conv_layout *layout) {
    return layout->input_zero - bm_conv_signed_shift(layout);
}

BM_INLINE void *bm_conv_table(const bm_conv_layout *layout) { return (uint8_t *)layout + layout->table_at; }

BM_INLINE int64_t bm_conv_channel_arrays_at(const bm_conv_layout *layout, int64_t block) {
    return layout->channel_arrays_at + block * (BM_CHANNEL_ARRAYS + layout->extra_arrays) * layout->slots * 4;
}

BM_INLINE int64_t bm_conv_weights_at(const bm_conv_layout *layout, const bm_block *block) {
    return layout->weights_at + block->first_vector * layout->vector_bytes;
}
