// When the grouped algorithm applies, and where its weights go.
#include "conv/int8/grouped/grouped.h"

// The first 4 bytes of a block's input that a lane reads, counted in fours.
static int first_source(const bm_conv_layout *layout, int lane) {
    return bm_min(4 * lane / bm_group_outputs(layout), layout->block_groups - 1) * bm_group_inputs(layout) / 4;
}

double bm_lay_out_grouped(bm_conv_layout *layout, const bm_conv_weights *weights) {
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

void bm_grouped_weight_positions(const bm_conv_layout *layout, const bm_block *block, int channel, int64_t *positions) {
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

void bm_pack_lane_sources(bm_conv_layout *packed) {
    int32_t *sources = bm_conv_table(packed);
    for (int64_t round = 0; round < packed->grouped.rounds; round++)
        for (int lane = 0; lane < packed->lanes; lane++)
            *sources++ = bm_min(first_source(packed, lane) + round, packed->lanes - 1);
}
