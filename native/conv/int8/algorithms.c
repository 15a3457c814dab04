#include "conv/int8/algorithms.h"

#include <string.h>

// In the order of bm_conv_algorithm_id.
static const bm_conv_algorithm *const ALGORITHMS[BM_CONV_ALGORITHM_COUNT] = {
    &bm_dense_algorithm,     &bm_dense_pairs_algorithm,       &bm_dense_outliers_algorithm,
    &bm_grouped_algorithm,   &bm_depthwise_sliding_algorithm, &bm_depthwise_balanced_algorithm,
    &bm_depthwise_algorithm, &bm_dense_matrices_algorithm};

const bm_conv_algorithm *bm_algorithm_of(const bm_conv_layout *layout) { return ALGORITHMS[layout->algorithm]; }

static void place_parts(bm_conv_layout *layout) {
    layout->table_at = bm_round_up(sizeof *layout, BM_CACHE_LINE);
    layout->channel_arrays_at = layout->table_at + bm_round_up(layout->table_bytes, BM_CACHE_LINE);
    layout->weights_at = bm_round_up(bm_conv_channel_arrays_at(layout, layout->blocks), BM_CACHE_LINE);
    const bm_block last = bm_algorithm_of(layout)->block(layout, layout->blocks - 1);
    layout->bytes = bm_conv_weights_at(layout, &last) + last.vectors * layout->vector_bytes;
}

// Layouts are copied with memcpy, which keeps the gaps between their fields zero: packing is repeatable to the byte.
void bm_choose_algorithm(bm_conv_layout *layout, bm_isa isa, const bm_conv_weights *weights) {
    bm_conv_layout blank, candidate;
    bm_conv_use_isa(layout, isa);
    layout->fold = 1;
    memcpy(&blank, layout, sizeof blank);
    double least = BM_UNSUITED;
    for (int algorithm = 0; algorithm < BM_CONV_ALGORITHM_COUNT; algorithm++) {
        memcpy(&candidate, &blank, sizeof candidate);
        candidate.algorithm = algorithm;
        const double cycles = ALGORITHMS[algorithm]->lay_out(&candidate, weights);
        if (cycles >= least) continue;
        least = cycles;
        memcpy(layout, &candidate, sizeof candidate);
    }
    place_parts(layout);
}

void bm_conv_use_isa(bm_conv_layout *layout, bm_isa isa) {
    layout->isa = isa;
    layout->lanes = bm_isas[isa].lanes;
    layout->depth = bm_isas[isa].dot_depth;
    layout->slots = 4 * layout->lanes;
}

bm_block bm_block_of_groups(const bm_conv_layout *layout, int64_t index) {
    const int64_t first = index * layout->block_groups;
    const int64_t groups = bm_min(layout->block_groups, layout->fold * layout->shape.groups - first);
    const int64_t inputs = bm_group_inputs(layout), outputs = bm_group_outputs(layout);
    return (bm_block){first * inputs, first * outputs, 4 * index, groups * outputs, 4};
}
