// depthwise_balanced: lets the sliding 3x3 tile multiply bytes without VNNI, exactly, for weights of any size.
//
// vi_pairs is exact if the two weights of a pair add up to at most 128 in size (see ../dense/pairs.c). A lane has two
// pairs for a kernel row's three taps, so the tile reads the middle tap twice and its weight is shared between them.
// The row (100, 100, 50) becomes the pairs (100, 22) and (50, 78). That works if a row adds up to at most 256 in size.
//
// Where one does not, some columns of that channel are inverted: the tile reads 255 - x, and their weights are negated.
// Since w * x is 255 * w - w * (255 - x), the sum only has to start 255 * w higher. Inverting its left column turns
// (127, 127, 127) into (-127, 127, 127), which can be shared. Up to sign there are four choices of columns, and each
// of the three rows rules out at most one. So a choice is always left, unless it would have to negate -128.
#include "conv/int8/depthwise/depthwise.h"

#include <string.h>

enum { SIDE = 3, NO_WAY = -1 };

// The least and the most that may be paired with a weight.
static int least_beside(int weight) { return bm_max(INT8_MIN, -128 - weight); }
static int most_beside(int weight) { return bm_min(INT8_MAX, 128 - weight); }

// Bit i of `inverted` is for column i.
static bool balance_row(const int8_t plain[SIDE], int inverted, int8_t balanced[4]) {
    int w[SIDE];
    for (int i = 0; i < SIDE; i++) w[i] = inverted >> i & 1 ? -plain[i] : plain[i];
    const int share = bm_max(least_beside(w[0]), w[1] - most_beside(w[2]));
    if (w[0] > INT8_MAX || w[2] > INT8_MAX || share > most_beside(w[0]) || w[1] - share < least_beside(w[2]))
        return false;
    memcpy(balanced, (int8_t[]){w[0], share, w[2], w[1] - share}, 4);
    return true;
}

// Returns the columns that it inverted. The rows of `plain` are `pitch` apart.
static int balance_channel(const int8_t *plain, int64_t pitch, int8_t balanced[SIDE][4]) {
    for (int inverted = 0; inverted < 1 << SIDE; inverted++) {
        int row = 0;
        while (row < SIDE && balance_row(plain + row * pitch, inverted, balanced[row])) row++;
        if (row == SIDE) return inverted;
    }
    return NO_WAY;
}

bool bm_can_balance(const bm_conv_layout *layout, const bm_conv_tensors *tensors) {
    const uint8_t *weight = tensors->weight;
    for (int64_t channel = 0; channel < layout->shape.out_channels; channel++) {
        int8_t plain[SIDE * SIDE], balanced[SIDE][4];
        for (int tap = 0; tap < SIDE * SIDE; tap++) plain[tap] = *weight++ - tensors->weight_zero[channel];
        if (balance_channel(plain, SIDE, balanced) == NO_WAY) return false;
    }
    return true;
}

// Where one channel of a block is packed.
typedef struct {
    int8_t *weights; // rows are 4 * slots apart
    uint32_t *start;
    uint8_t *inversions; // columns are `slots` apart
} channel_parts;

static channel_parts find_parts(bm_conv_layout *packed, int64_t index, int channel) {
    const int slot = bm_conv_slot(packed, BM_BY_BLOCK, channel);
    uint32_t *arrays = (uint32_t *)((uint8_t *)packed + bm_conv_channel_arrays_at(packed, index));
    return (channel_parts){(int8_t *)packed + packed->weights_at + 4 * (index * packed->vector_bytes + slot),
                           arrays + BM_START * packed->slots + slot,
                           (uint8_t *)(arrays + BM_CHANNEL_ARRAYS * packed->slots) + channel};
}

void bm_balance(bm_conv_layout *packed) {
    const int slots = packed->slots;
    for (int64_t place = 0; place < packed->blocks * slots; place++) {
        const channel_parts parts = find_parts(packed, place / slots, place % slots);
        int8_t balanced[SIDE][4] = {0};
        const int inverted = balance_channel(parts.weights, 4 * slots, balanced);
        for (int row = 0; row < SIDE; row++) {
            int8_t *weights = parts.weights + row * 4 * slots;
            for (int column = 0; column < SIDE; column++)
                if (inverted >> column & 1) {
                    parts.inversions[column * slots] = UINT8_MAX;
                    *parts.start += UINT8_MAX * weights[column];
                }
            memcpy(weights, balanced[row], 4);
        }
    }
}

void bm_unbalance(bm_conv_layout *packed) {
    const int slots = packed->slots;
    for (int64_t place = 0; place < packed->blocks * slots; place++) {
        const channel_parts parts = find_parts(packed, place / slots, place % slots);
        for (int row = 0; row < SIDE; row++) {
            int8_t *weights = parts.weights + row * 4 * slots;
            weights[1] += weights[3];
            for (int column = 0; column < SIDE; column++)
                if (parts.inversions[column * slots]) weights[column] = -weights[column];
        }
    }
}
