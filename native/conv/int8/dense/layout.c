// When each dense algorithm applies, and where its weights go.
#include "conv/int8/dense/dense.h"
#include "conv/int8/winograd/plan.h"
#include "gemm/byte_matrices.h"

#include <string.h>

enum { LEAST_SKIPPED_STEPS = 8, LEAST_INPUTS_FOR_OUTLIERS = 32 };

// Cuts each group's outputs into blocks and each window into steps, at the layout's depth. Returns the cycles.
static double lay_out_steps(bm_conv_layout *layout) {
    const bm_conv_shape *shape = &layout->shape;
    const int64_t vectors = bm_divide_up(bm_group_outputs(layout), layout->lanes);
    const int64_t taps = bm_window_taps(&shape->window), segment_taps = bm_segment_taps(shape);
    layout->slots = bm_min(vectors, bm_isas[layout->isa].panel_vectors) * layout->lanes;
    layout->blocks = shape->groups * bm_divide_up(vectors, bm_isas[layout->isa].panel_vectors);
    layout->dense.segment_steps = bm_divide_up(segment_taps * bm_group_inputs(layout), layout->depth);
    layout->steps = taps / segment_taps * layout->dense.segment_steps;
    layout->vector_bytes = layout->steps * 4 * layout->lanes;

    // A tap can be skipped only if no step reads both it and the next.
    const bool steps_keep_to_taps = segment_taps == 1 || bm_group_inputs(layout) % layout->depth == 0;
    layout->dense.skips_taps = taps > 1 && taps <= BM_MOST_SKIPPED_TAPS && steps_keep_to_taps &&
                               !layout->dense.window_sums && layout->steps >= LEAST_SKIPPED_STEPS * taps;
    layout->extra_arrays = layout->dense.skips_taps ? taps : 0;

    // Without VNNI, a step of bytes takes three instructions where a step of words takes two.
    // A tile of one vector waits for its loads.
    const double step_cycles = layout->algorithm == BM_DENSE_MATRICES ? 0.6 * vectors
                               : layout->algorithm != BM_DENSE        ? 1.5 * vectors
                               : vectors == 1                         ? 1.4
                                                                      : vectors;
    return shape->groups * (layout->steps * (step_cycles + 1.2 * layout->dense.window_sums) + 4.0 * vectors);
}

static double lay_out_dense(bm_conv_layout *layout, const bm_conv_weights *weights) {
    if (bm_is_depthwise(layout)) return BM_UNSUITED;
    layout->dense.window_sums = layout->depth == 4 && !weights->fit_int8;
    const double cycles = lay_out_steps(layout);
    layout->table_bytes = layout->dense.window_sums ? layout->vector_bytes : 0;
    return cycles;
}

static bool can_keep_bytes(const bm_conv_layout *layout, const bm_conv_weights *weights) {
    return bm_isas[layout->isa].byte_pairs && weights->fit_int8 && !bm_is_depthwise(layout);
}

// A narrow layer does too little with each input to repay looking through them.
static bool repays_finding_outliers(const bm_conv_layout *layout) {
    return bm_group_inputs(layout) % 4 == 0 && bm_group_inputs(layout) >= LEAST_INPUTS_FOR_OUTLIERS &&
           bm_group_outputs(layout) > layout->lanes;
}

// An input with no room for negative values most likely comes from a ReLU, and so is mostly small.
static bool follows_a_relu(const bm_conv_layout *layout) { return layout->input_zero == 0; }

static double lay_out_pairs(bm_conv_layout *layout, const bm_conv_weights *weights) {
    if (!can_keep_bytes(layout, weights)) return BM_UNSUITED;
    if (follows_a_relu(layout) && repays_finding_outliers(layout)) return BM_UNSUITED;
    // Winograd cannot read repeats, and is the faster once a pixel's inputs fill a vector of words.
    if (bm_winograd_suits(layout) && bm_group_inputs(layout) >= 2 * layout->lanes) return BM_UNSUITED;
    layout->depth = 4;
    const double cycles = lay_out_steps(layout);
    int64_t repeats;
    if (!bm_count_repeats(layout, weights->tensors, &repeats)) return BM_UNSUITED;
    layout->dense.repeats = repeats;
    layout->vector_bytes += repeats * 4 * layout->lanes;
    layout->table_bytes = repeats ? layout->blocks * (1 + repeats) * sizeof(int32_t) : 0;
    return cycles;
}

// A fully connected layer most likely has few rows, so its time goes into reading its weights. It gains from keeping
// them as bytes even if its input turns out to have too many outliers.
static double lay_out_outliers(bm_conv_layout *layout, const bm_conv_weights *weights) {
    if (!can_keep_bytes(layout, weights) || !repays_finding_outliers(layout)) return BM_UNSUITED;
    if (!follows_a_relu(layout) && layout->spatial_axes) return BM_UNSUITED;
    layout->depth = 4;
    return lay_out_steps(layout);
}

// Two steps at once must read 8 neighbouring bytes of one tap.
static double lay_out_matrices(bm_conv_layout *layout, const bm_conv_weights *weights) {
    if (!bm_isas[layout->isa].byte_matrices || !weights->fit_int8 || bm_group_inputs(layout) % 8) return BM_UNSUITED;
    return lay_out_steps(layout);
}

static void zip_blocks(bm_conv_layout *packed) {
    for (int64_t index = 0; index < packed->blocks; index++) {
        const bm_block block = bm_dense_block(packed, index);
        bm_zip_steps((uint8_t *)packed + bm_conv_weights_at(packed, &block), packed->steps,
                     4 * packed->lanes * block.vectors);
    }
}

static void unzip_blocks(bm_conv_layout *packed) { zip_blocks(packed), zip_blocks(packed); }

// A group's vectors are shared out evenly among its blocks.
bm_block bm_dense_block(const bm_conv_layout *layout, int64_t index) {
    const int64_t inputs = bm_group_inputs(layout), outputs = bm_group_outputs(layout);
    const int64_t parts = layout->blocks / layout->shape.groups, group = index / parts;
    const int64_t vectors = bm_divide_up(outputs, layout->lanes);
    const int64_t first = bm_part_start(vectors, parts, index % parts),
                  end = bm_part_start(vectors, parts, index % parts + 1);
    return (bm_block){group * inputs, group * outputs + first * layout->lanes, group * vectors + first,
                      bm_min(end * layout->lanes, outputs) - first * layout->lanes, end - first};
}

// The inputs that a step really reads: the last step of a segment may have fewer than `depth`.
static int64_t step_inputs(const bm_conv_layout *layout, int64_t step) {
    const int64_t length = bm_segment_taps(&layout->shape) * bm_group_inputs(layout);
    return bm_min(layout->depth, length - step % layout->dense.segment_steps * layout->depth);
}

static void dense_weight_positions(const bm_conv_layout *layout, const bm_block *block, int channel,
                                   int64_t *positions) {
    (void)channel;
    const int64_t row = block->vectors * layout->lanes * layout->depth;
    for (int64_t step = 0; step < layout->steps; step++)
        for (int64_t i = 0, count = step_inputs(layout, step); i < count; i++) *positions++ = step * row + i;
}

// The weights of one more channel, [step][lane][4], which is 1 wherever a step reads a real input.
static void pack_ones(bm_conv_layout *packed) {
    for (int64_t step = 0; packed->dense.window_sums && step < packed->steps; step++)
        memset((uint8_t *)bm_conv_table(packed) + step * 4 * packed->lanes, 1, step_inputs(packed, step));
}

// clang-format off
const bm_conv_algorithm bm_dense_algorithm = {
    "dense", lay_out_dense, bm_dense_block, BM_BY_VECTOR, dense_weight_positions,
    .finish_packing = pack_ones, .plan = bm_dense_plan};
const bm_conv_algorithm bm_dense_pairs_algorithm = {
    "dense_pairs", lay_out_pairs, bm_dense_block, BM_BY_VECTOR, dense_weight_positions,
    .finish_packing = bm_add_repeats, .restore_weights = bm_remove_repeats, .plan = bm_dense_plan};
const bm_conv_algorithm bm_dense_outliers_algorithm = {
    "dense_outliers", lay_out_outliers, bm_dense_block, BM_BY_VECTOR, dense_weight_positions,
    .plan = bm_dense_plan};
const bm_conv_algorithm bm_dense_matrices_algorithm = {
    "dense_matrices", lay_out_matrices, bm_dense_block, BM_BY_VECTOR, dense_weight_positions,
    .finish_packing = zip_blocks, .restore_weights = unzip_blocks, .plan = bm_dense_plan};
// clang-format on
