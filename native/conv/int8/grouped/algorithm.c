// The grouped algorithm, for layers with few channels in a group, where the dense tiles would leave most lanes idle.
//
// Nothing is broadcast: one vector of input bytes holds several whole groups. Each lane makes four output channels, one
// in each of the tile's four vectors. With 4 inputs and 4 outputs in a group, a 32-byte vector holds 8 groups. Lane 2
// already has the inputs of group 2, and its four sums are that group's outputs. With 8 inputs and 8 outputs, lanes 0
// and 1 both need bytes 0 to 7. They take two rounds, and in each a permutation brings every lane its next 4 bytes.
//
// The table says which 4 bytes those are, as [round][lane]. The weights are [round][pass][tap][vector][lane][depth].
// At depth 4 there is one pass. At depth 2, one takes the even bytes as words and a second the odd ones.
#include "conv/int8/algorithms.h"
#include "conv/int8/plan.h"

// The first 4 bytes of a block's input that a lane reads, counted in fours.
static int first_source(const bm_conv_layout *layout, int lane) {
    return bm_min(4 * lane / bm_group_outputs(layout), layout->block_groups - 1) * bm_group_inputs(layout) / 4;
}

static double lay_out_grouped(bm_conv_layout *layout, const bm_conv_weights *weights) {
    // These tiles have no window sums, so weights that do not fit int8 run as words.
    if (!weights->fit_int8) bm_conv_use_isa(layout, bm_isas[layout->isa].base);
    const int64_t inputs = bm_group_inputs(layout), outputs = bm_group_outputs(layout);
    if (layout->shape.groups == 1 || bm_is_depthwise(layout) || bm_max(inputs, outputs) > layout->slots)
        return BM_UNSUITED;

    layout->block_groups = bm_min(layout->slots / bm_max(inputs, outputs), layout->shape.groups);
    layout->blocks = bm_divide_up(layout->shape.groups, layout->block_groups);
    for (int lane = 0; 4 * lane < layout->block_groups * outputs; lane++) {
        const int64_t last_group = bm_min((4 * lane + 3) / outputs, layout->block_groups - 1);
        const int64_t rounds = bm_divide_up((last_group + 1) * inputs, 4) - first_source(layout, lane);
        layout->grouped.rounds = bm_max(layout->grouped.rounds, rounds);
        layout->grouped.permutes |= rounds > 1 || first_source(layout, lane) != lane;
    }
    layout->steps = bm_window_taps(&layout->shape.window);
    const int64_t products = layout->grouped.rounds * layout->steps * (4 / layout->depth);
    layout->vector_bytes = products * 4 * layout->lanes;
    layout->table_bytes = layout->grouped.rounds * layout->lanes * sizeof(int32_t);
    return layout->blocks * (products * (layout->depth == 4 ? 4.6 : 5.2) + 14);
}

static void grouped_weight_positions(const bm_conv_layout *layout, const bm_block *block, int channel,
                                     int64_t *positions) {
    const int64_t taps = bm_window_taps(&layout->shape.window), inputs = bm_group_inputs(layout);
    const int64_t row = block->vectors * layout->lanes * layout->depth;
    const int passes = 4 / layout->depth;
    const int first = channel / bm_group_outputs(layout) * inputs - 4 * first_source(layout, channel / 4);
    for (int input = 0; input < inputs; input++) {
        const int byte = first + input; // among those that the channel's lane reads
        const int64_t position = (byte / 4 * passes + byte % passes) * taps * row + byte % 4 / passes;
        for (int64_t tap = 0; tap < taps; tap++) positions[tap * inputs + input] = position + tap * row;
    }
}

static void pack_lane_sources(bm_conv_layout *packed) {
    int32_t *sources = bm_conv_table(packed);
    for (int64_t round = 0; round < packed->grouped.rounds; round++)
        for (int lane = 0; lane < packed->lanes; lane++)
            *sources++ = bm_min(first_source(packed, lane) + round, packed->lanes - 1);
}

static void compute(const bm_region_plan *regions, const bm_region *region, int64_t first_block, int64_t end_block) {
    const bm_conv_region_plan *plan = (const bm_conv_region_plan *)regions;
    const bm_conv_layout *layout = plan->layout;
    for (int64_t index = first_block; index < end_block; index++) {
        const bm_block block = bm_block_of_groups(layout, index);
        bm_conv_job job = bm_conv_region_job(plan, region, index, &block, 1);
        job.lane_sources = layout->grouped.permutes ? bm_conv_table(layout) : NULL;
        job.rounds = layout->grouped.rounds;
        BM_PICK_KERNELS(bm_grouped, layout->isa)(&job);
    }
}

static bm_status grouped_plan(const bm_conv_layout *layout, const bm_extents *extents, bm_plan **created) {
    return bm_plan_by_taps(layout, extents, compute, layout->steps, created);
}

// clang-format off
const bm_conv_algorithm bm_grouped_algorithm = {
    "grouped", lay_out_grouped, bm_block_of_groups, BM_BY_LANE, grouped_weight_positions,
    .finish_packing = pack_lane_sources, .plan = grouped_plan};
// clang-format on
