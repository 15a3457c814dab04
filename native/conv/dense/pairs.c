#include "conv/dense/pairs.h"

#include <stdlib.h>
#include <string.h>

// Pairs save a quarter of the instructions, but no multiplications, and those are what limits AMD's cores.
enum { LEAST_STEPS_FOR_A_REPEAT = 8 };

BM_INLINE bool could_saturate(int8_t first, int8_t second) { return (uint16_t)(first + second + 128) > 256; }

// Marks each weight that, in some channel of the block, is too large beside the next one.
static void mark_large(const bm_conv_tensors *tensors, bm_block block, int64_t count, uint8_t *restrict marks) {
    memset(marks, 0, count);
    for (int64_t channel = block.first_output; channel < block.first_output + block.channels; channel++) {
        const uint8_t *weights = (const uint8_t *)tensors->weight + channel * count,
                      zero = tensors->weight_zero[channel];
        for (int64_t i = 0; i < count - 1; i++) marks[i] |= could_saturate(weights[i] - zero, weights[i + 1] - zero);
    }
}

int64_t bm_count_repeats(const bm_conv_layout *layout, const bm_conv_tensors *tensors) {
    const int64_t length = bm_segment_taps(&layout->shape) * (layout->shape.in_channels / layout->shape.groups),
                  count = layout->steps / layout->segment_steps * length;
    uint8_t *marks = malloc(count);
    int64_t most = 0, allowed = marks ? layout->blocks * layout->steps / LEAST_STEPS_FOR_A_REPEAT : -1;
    for (int64_t index = 0; index < layout->blocks && allowed >= 0; index++) {
        mark_large(tensors, bm_conv_block(layout, index), count, marks);
        int64_t repeats = 0;
        for (const uint8_t *segment = marks; segment < marks + count; segment += length)
            for (int64_t i = 0; i + 1 < length; i += 4) repeats += segment[i] || (i + 3 < length && segment[i + 2]);
        most = bm_max(most, repeats);
        allowed -= repeats;
    }
    free(marks);
    return allowed < 0 ? BM_NO_PAIRS : most;
}

static void split_block(bm_conv_layout *packed, int64_t index) {
    const bm_block block = bm_conv_block(packed, index);
    const int64_t row = block.vectors * packed->lanes * 4,
                  tap_steps = packed->steps / bm_window_taps(&packed->shape.window);
    int8_t *weights = (int8_t *)packed + bm_conv_weights_at(packed, &block), *repeat = weights + packed->steps * row;
    uint32_t *arrays = (uint32_t *)((uint8_t *)packed + bm_conv_channel_arrays_at(packed, index));
    bm_repeats *repeats = (bm_repeats *)bm_conv_repeats(packed, index);
    for (int64_t step = 0; step < packed->steps; step++, weights += row) {
        uint8_t any = false;
        for (int64_t i = 0; i < row; i += 2) any |= could_saturate(weights[i], weights[i + 1]);
        if (!any) continue;
        for (int64_t i = 1; i < row; i += 2) {
            if (!could_saturate(weights[i - 1], weights[i])) continue;
            if (packed->skips_taps) // a repeat is never skipped, so it adds its own products with the padding
                arrays[(BM_CHANNEL_ARRAYS + step / tap_steps) * packed->slots + i / 4] -=
                    bm_conv_padding(packed) * weights[i];
            repeat[i] = weights[i];
            weights[i] = 0;
        }
        repeats->steps[repeats->count++] = step;
        repeat += row;
    }
}

void bm_split_pairs(bm_conv_layout *packed) {
    for (int64_t index = 0; index < packed->blocks; index++) split_block(packed, index);
}

void bm_join_pairs(bm_conv_layout *packed) {
    for (int64_t index = 0; index < packed->blocks; index++) {
        const bm_block block = bm_conv_block(packed, index);
        const bm_repeats *repeats = bm_conv_repeats(packed, index);
        const int64_t row = block.vectors * packed->lanes * 4;
        int8_t *weights = (int8_t *)packed + bm_conv_weights_at(packed, &block);
        for (int64_t repeat = 0; repeat < repeats->count; repeat++)
            for (int64_t i = 0; i < row; i++)
                weights[repeats->steps[repeat] * row + i] += weights[(packed->steps + repeat) * row + i];
    }
}
