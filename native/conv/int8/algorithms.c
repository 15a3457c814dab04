#include "conv/int8/algorithms.h"

#include "conv/int8/dense/dense.h"
#include "conv/int8/depthwise/depthwise.h"
#include "conv/int8/grouped/grouped.h"

#include <string.h>

// clang-format off
static const bm_conv_algorithm ALGORITHMS[BM_CONV_ALGORITHM_COUNT] = {
    [BM_DENSE] = {
        "dense", bm_lay_out_dense, bm_dense_block, BM_BY_VECTOR, bm_dense_weight_positions,
        .finish_packing = bm_pack_ones, .plan = bm_dense_plan},
    [BM_DENSE_PAIRS] = {
        "dense_pairs", bm_lay_out_pairs, bm_dense_block, BM_BY_VECTOR, bm_dense_weight_positions,
        .finish_packing = bm_add_repeats, .restore_weights = bm_remove_repeats, .plan = bm_dense_plan},
    [BM_DENSE_OUTLIERS] = {
        "dense_outliers", bm_lay_out_outliers, bm_dense_block, BM_BY_VECTOR, bm_dense_weight_positions,
        .plan = bm_dense_plan},
    [BM_GROUPED] = {
        "grouped", bm_lay_out_grouped, bm_block_of_groups, BM_BY_LANE, bm_grouped_weight_positions,
        .finish_packing = bm_pack_lane_sources, .plan = bm_grouped_plan},
    [BM_DEPTHWISE_SLIDING] = {
        "depthwise_sliding", bm_lay_out_sliding, bm_block_of_groups, BM_BY_BLOCK, bm_sliding_weight_positions,
        .plan = bm_sliding_plan},
    [BM_DEPTHWISE_BALANCED] = {
        "depthwise_balanced", bm_lay_out_balanced, bm_block_of_groups, BM_BY_BLOCK, bm_sliding_weight_positions,
        .finish_packing = bm_balance, .restore_weights = bm_unbalance, .plan = bm_sliding_plan},
    [BM_DEPTHWISE] = {
        "depthwise", bm_lay_out_depthwise, bm_block_of_groups, BM_BY_BLOCK, bm_depthwise_weight_positions,
        .plan = bm_depthwise_plan},
    [BM_DENSE_MATRICES] = {
        "dense_matrices", bm_lay_out_matrices, bm_dense_block, BM_BY_VECTOR, bm_dense_weight_positions,
        .finish_packing = bm_zip_blocks, .restore_weights = bm_unzip_blocks, .plan = bm_dense_plan},
};
// clang-format on

const bm_conv_algorithm *bm_algorithm_of(const bm_conv_layout *layout) { return &ALGORITHMS[layout->algorithm]; }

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
        const double cycles = ALGORITHMS[algorithm].lay_out(&candidate, weights);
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
