// dense_pairs: keeps dense weights as bytes without VNNI, where the weights themselves make that exact.
//
// vi_pairs (x86's vpmaddubsw) multiplies bytes, and adds each two neighbouring products into 16 bits, saturating.
// Inputs reach 255, and 255 * 128 still fits. So a pair is safe for any input if its two weights add up to at most 128
// in size, which weights of opposite signs always do. A step that has a larger pair runs twice. The weights (100, 90)
// could give 48,450, so the step keeps (100, 0), and a repeat of it, after the block's last step, gets (0, 90).
#include "conv/int8/dense/dense.h"

#include <stdlib.h>
#include <string.h>

// Beside words, pairs save a quarter of the instructions but no multiplications, and those are what limits AMD's cores.
// So only a few repeats are affordable.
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

bool bm_count_repeats(const bm_conv_layout *layout, const bm_conv_tensors *tensors, int64_t *most) {
    const int64_t length = bm_segment_taps(&layout->shape) * bm_group_inputs(layout),
                  count = layout->steps / layout->dense.segment_steps * length;
    uint8_t *marks = malloc(count);
    *most = 0;
    int64_t allowed = marks ? layout->blocks * layout->steps / LEAST_STEPS_FOR_A_REPEAT : -1;
    for (int64_t index = 0; index < layout->blocks && allowed >= 0; index++) {
        mark_large(tensors, bm_dense_block(layout, index), count, marks);
        int64_t repeats = 0;
        for (const uint8_t *segment = marks; segment < marks + count; segment += length)
            for (int64_t i = 0; i + 1 < length; i += 4) repeats += segment[i] || (i + 3 < length && segment[i + 2]);
        *most = bm_max(*most, repeats);
        allowed -= repeats;
    }
    free(marks);
    return allowed >= 0;
}

static void add_repeats_of_block(bm_conv_layout *packed, int64_t index) {
    const bm_block block = bm_dense_block(packed, index);
    const int64_t row = block.vectors * packed->lanes * 4,
                  tap_steps = packed->steps / bm_window_taps(&packed->shape.window);
    int8_t *weights = (int8_t *)packed + bm_conv_weights_at(packed, &block), *repeat = weights + packed->steps * row;
    uint32_t *arrays = (uint32_t *)((uint8_t *)packed + bm_conv_channel_arrays_at(packed, index));
    bm_repeats *repeats = bm_repeats_of(packed, index);
    for (int64_t step = 0; step < packed->steps; step++, weights += row) {
        uint8_t any = false;
        for (int64_t i = 0; i < row; i += 2) any |= could_saturate(weights[i], weights[i + 1]);
        if (!any) continue;
        for (int64_t i = 1; i < row; i += 2) {
            if (!could_saturate(weights[i - 1], weights[i])) continue;
            if (packed->dense.skips_taps) // a repeat is never skipped, so it adds its own products with the padding
                arrays[(BM_CHANNEL_ARRAYS + step / tap_steps) * packed->slots + i / 4] -=
                    bm_conv_padding(packed) * weights[i];
            repeat[i] = weights[i];
            weights[i] = 0;
        }
        repeats->steps[repeats->count++] = step;
        repeat += row;
    }
}

void bm_add_repeats(bm_conv_layout *packed) {
    for (int64_t index = 0; packed->dense.repeats && index < packed->blocks; index++)
        add_repeats_of_block(packed, index);
}

void bm_remove_repeats(bm_conv_layout *packed) {
    for (int64_t index = 0; packed->dense.repeats && index < packed->blocks; index++) {
        const bm_block block = bm_dense_block(packed, index);
        const bm_repeats *repeats = bm_repeats_of(packed, index);
        const int64_t row = block.vectors * packed->lanes * 4;
        int8_t *weights = (int8_t *)packed + bm_conv_weights_at(packed, &block);
        for (int64_t repeat = 0; repeat < repeats->count; repeat++)
            for (int64_t i = 0; i < row; i++)
                weights[repeats->steps[repeat] * row + i] += weights[(packed->steps + repeat) * row + i];
    }
}
