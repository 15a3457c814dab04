// The packed form of a quantized convolution, and all arithmetic on it.
//
//   bm_conv_layout
//   lane sources      grouped: [rounds][lanes]
//   ones              dense with window sums: [steps][lanes][4], 1 where a step reads a real input
//   for each block    dense in pairs: bm_repeats
//   for each block    [channel arrays][slots], then if taps are skipped, [tap][slots]: the padding's products;
//                     or if depthwise in pairs, one more array: [column][slots] bytes, 255 where it is mirrored
//   for each block    weights, as int8 (depth 4) or int16 (depth 2), less their zero point where that fits:
//                       dense      [segment][step][vector][lane][depth], then in pairs [repeat][vector][lane][4]
//                       grouped    [round][pass][tap][vector][lane][depth]
//                       depthwise  [bundle][kernel row, for the sliding tile][vector][lane][depth]
//                                  A stacked last column has two steps: rows {0, -, -, -} and {4, 3, 2, 1}.
#pragma once

#include "base/dtype.h"
#include "base/packed.h"
#include "bytemill.h"
#include "conv/job.h"
#include "staging/blocks.h"

enum { BM_MOST_SKIPPED_TAPS = 63, BM_NO_PAIRS = -1 };

typedef enum { BM_DENSE, BM_GROUPED, BM_DEPTHWISE } bm_conv_family;

typedef struct {
    int32_t count, steps[];
} bm_repeats;

typedef struct {
    bm_packed_header header;
    bm_conv_shape shape;
    int spatial_axes;
    bm_dtype weight_type, input_type;
    int32_t input_zero;         // as an unsigned byte
    int64_t largest_weight_sum; // of sum(|weight - zero point|) over the channels
    int32_t largest_weight;     // of |weight - zero point|
    bm_epilogue epilogue;

    bm_conv_family family;
    bm_isa isa;
    int lanes, depth, slots;
    bool in_pairs; // bytes without VNNI: see conv_pairs.h, or if depthwise, conv_balance.h
    int64_t blocks;
    int64_t steps;        // entries of a job's step table; dot products of a depthwise sum
    int64_t vector_bytes; // of the weights of one vector of a block

    // Dense
    int64_t segment_steps;
    bool window_sums; // the weights' zero point is not folded into them
    bool skips_taps;  // where they lie in the padding
    bool sifts;       // the pairs are kept exact by their inputs instead: see conv_sift.h
    int64_t repeats;  // the steps that each block has room to repeat

    // Grouped
    int64_t block_groups, rounds;
    bool permutes;

    // Depthwise
    int span; // the kernel rows that share a bundle's place: all for the sliding tile, else 1
    int fold; // the blocks cover the channels of this many neighbouring pixels

    int64_t lane_sources_at, ones_at, repeats_at, channel_arrays_at, channel_array_count, weights_at, bytes;
} bm_conv_layout;

// Chooses the kernel family and fills in the fields from `family` on. `shape` must be set.
// `fits_int8` says whether every weight, less its zero point, does. `repeats` is what pairs would need, or BM_NO_PAIRS.
void bm_conv_lay_out(bm_conv_layout *layout, bm_isa isa, bool fits_int8, int64_t repeats);

// Whether a dense layer's weights can run as Winograd patches.
bool bm_conv_suits_patches(const bm_conv_layout *layout);

bm_block bm_conv_block(const bm_conv_layout *layout, int64_t index);

// Where a block's channel sits among the lanes of its vectors.
int bm_conv_slot(const bm_conv_layout *layout, int channel);

// The first of the 4-byte words of a grouped block's input that a lane reads.
int bm_conv_first_word(const bm_conv_layout *layout, int lane);

// The sliding tile for a depthwise layer's window, or NULL.
bm_sliding_kernel *bm_conv_sliding_kernel(const bm_conv_layout *layout);

// For each of a channel's weights, [tap][input channel], how many elements it lies after the first of its slot.
void bm_conv_weight_positions(const bm_conv_layout *layout, const bm_block *block, int channel, int64_t *positions);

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

BM_INLINE const bm_repeats *bm_conv_repeats(const bm_conv_layout *layout, int64_t block) {
    return (const bm_repeats *)((const uint8_t *)layout + layout->repeats_at + block * (1 + layout->repeats) * 4);
}

BM_INLINE int64_t bm_conv_channel_arrays_at(const bm_conv_layout *layout, int64_t block) {
    return layout->channel_arrays_at + block * layout->channel_array_count * layout->slots * 4;
}

BM_INLINE int64_t bm_conv_weights_at(const bm_conv_layout *layout, const bm_block *block) {
    return layout->weights_at + block->first_vector * layout->vector_bytes;
}

// The parts of a job that depend on the block and on the first output pixel alone.
BM_INLINE bm_conv_job bm_conv_block_job(const bm_conv_layout *layout, int64_t index, const bm_block *block,
                                        int64_t first_pixel, const uint8_t *residual, uint8_t *output) {
    const int64_t first = first_pixel * layout->shape.out_channels + block->first_output;
    const int32_t *arrays = (const int32_t *)((const uint8_t *)layout + bm_conv_channel_arrays_at(layout, index));
    bool wide_bias = false;
    for (int slot = 0; layout->epilogue.wide_bias && slot < layout->slots; slot++)
        wide_bias |= arrays[BM_WIDE_BIAS * layout->slots + slot] != 0;
    return (bm_conv_job){
        .steps = layout->steps,
        .weights = (const uint8_t *)layout + bm_conv_weights_at(layout, block),
        .start = arrays + BM_START * layout->slots,
        .channel_arrays = arrays,
        .slots = layout->slots,
        .epilogue = &layout->epilogue,
        .output = output + first * bm_dtype_bytes(layout->epilogue.output_type),
        .residual = residual ? residual + first * bm_dtype_bytes(layout->epilogue.residual_type) : NULL,
        .output_pitch = layout->shape.out_channels,
        .channels = block->channels,
        .wide_bias = wide_bias,
    };
}
