#include "conv/layout.h"

#include "conv/winograd/winograd.h"

enum { LEAST_SKIPPED_STEPS = 8, LEAST_SIFTED_INPUTS = 32, MAX_FOLD = 8 };

static int64_t group_inputs(const bm_conv_layout *layout) { return layout->shape.in_channels / layout->shape.groups; }
static int64_t group_outputs(const bm_conv_layout *layout) { return layout->shape.out_channels / layout->shape.groups; }

static void use_isa(bm_conv_layout *layout, bm_isa isa) {
    layout->isa = isa;
    layout->lanes = bm_isas[isa].lanes;
    layout->depth = bm_isas[isa].dot_depth;
    layout->slots = 4 * layout->lanes;
    layout->fold = 1;
}

// Each of the three lay-outs returns about the cycles that one output pixel takes, to choose between them.

static double lay_out_dense(bm_conv_layout *layout, bool fits_int8) {
    const bm_conv_shape *shape = &layout->shape;
    const int64_t vectors = bm_divide_up(group_outputs(layout), layout->lanes), segment_taps = bm_segment_taps(shape);
    layout->family = BM_DENSE;
    layout->slots = bm_min(vectors, bm_isa_tile_vectors(layout->isa)) * layout->lanes;
    layout->blocks = shape->groups * bm_divide_up(vectors, bm_isa_tile_vectors(layout->isa));
    layout->segment_steps = bm_divide_up(segment_taps * group_inputs(layout), layout->depth);
    layout->steps = bm_window_taps(&shape->window) / segment_taps * layout->segment_steps;
    layout->vector_bytes = (layout->steps + layout->repeats) * 4 * layout->lanes;
    layout->window_sums = layout->depth == 4 && !fits_int8;

    const int64_t taps = bm_window_taps(&shape->window);
    const bool steps_keep_to_taps = segment_taps == 1 || group_inputs(layout) % layout->depth == 0;
    layout->skips_taps = taps > 1 && taps <= BM_MOST_SKIPPED_TAPS && steps_keep_to_taps && !layout->window_sums &&
                         layout->steps >= LEAST_SKIPPED_STEPS * taps;
    // Pairs take three instructions where words take two. Otherwise, one vector alone is bound by its loads.
    const double step_cycles = layout->in_pairs ? 1.5 * vectors : vectors == 1 ? 1.4 : vectors;
    return shape->groups * (layout->steps * (step_cycles + 1.2 * layout->window_sums) + 4.0 * vectors);
}

bool bm_conv_suits_patches(const bm_conv_layout *layout) {
    const bm_window *window = &layout->shape.window;
    for (int axis = 1; axis < 3; axis++)
        if (window->kernel[axis] != 3 || window->stride[axis] != 1) return false;
    return layout->family == BM_DENSE && (layout->depth == 2 || layout->sifts) && group_inputs(layout) % 2 == 0 &&
           window->kernel[0] * group_inputs(layout) <= BM_WINOGRAD_MOST_DEPTH &&
           layout->largest_weight_sum * UINT8_MAX <= BM_WINOGRAD_LARGEST_SUM;
}

// An input with no room for negative values most likely comes from a ReLU. A fully connected layer most likely has few
// rows, and so waits for its weights, which sifting keeps as bytes for any input. A narrow layer does not repay it.
static bool suits_sifting(const bm_conv_layout *layout, int64_t repeats) {
    return (layout->input_zero == 0 || (!layout->spatial_axes && repeats == BM_NO_PAIRS)) &&
           group_inputs(layout) % 4 == 0 && group_inputs(layout) >= LEAST_SIFTED_INPUTS &&
           group_outputs(layout) > layout->lanes;
}

// Changes a dense layout of words to pairs if those are faster.
static double try_pairs(bm_conv_layout *layout, double cycles, int64_t repeats) {
    bm_conv_layout paired = *layout;
    paired.in_pairs = true;
    paired.depth = 4;
    paired.sifts = suits_sifting(layout, repeats);
    // Patches cannot read repeats, and are faster than pairs, given a vector of words.
    const bool in_patches = bm_conv_suits_patches(layout) && group_inputs(layout) >= 2 * layout->lanes;
    if (!paired.sifts && (repeats == BM_NO_PAIRS || in_patches)) return cycles;
    paired.repeats = paired.sifts ? 0 : repeats;
    const double paired_cycles = lay_out_dense(&paired, true);
    if (paired_cycles >= cycles) return cycles;
    *layout = paired;
    return paired_cycles;
}

int bm_conv_first_word(const bm_conv_layout *layout, int lane) {
    return bm_min(4 * lane / group_outputs(layout), layout->block_groups - 1) * group_inputs(layout) / 4;
}

static double lay_out_grouped(bm_conv_layout *layout) {
    const int64_t inputs = group_inputs(layout), outputs = group_outputs(layout);
    layout->family = BM_GROUPED;
    layout->block_groups = bm_min(layout->slots / bm_max(inputs, outputs), layout->shape.groups);
    layout->blocks = bm_divide_up(layout->shape.groups, layout->block_groups);
    for (int lane = 0; 4 * lane < layout->block_groups * outputs; lane++) {
        int64_t last_group = bm_min((4 * lane + 3) / outputs, layout->block_groups - 1);
        int64_t words = bm_divide_up((last_group + 1) * inputs, 4) - bm_conv_first_word(layout, lane);
        layout->rounds = bm_max(layout->rounds, words);
        layout->permutes |= words > 1 || bm_conv_first_word(layout, lane) != lane;
    }
    layout->steps = bm_window_taps(&layout->shape.window);
    const int64_t products = layout->rounds * layout->steps * (4 / layout->depth);
    layout->vector_bytes = products * 4 * layout->lanes;
    return layout->blocks * (products * (layout->depth == 4 ? 4.6 : 5.2) + 14);
}

// At stride 1 a row's channels are one run of bytes, so a few pixels together can fill the vectors that one would not.
static int choose_fold(int64_t channels, int slots) {
    int best = 1;
    for (int fold = 2; fold <= bm_max(MAX_FOLD, slots / channels); fold++)
        if (bm_divide_up(fold * channels, slots) * best < 0.93 * bm_divide_up(best * channels, slots) * fold)
            best = fold;
    return best;
}

bm_sliding_kernel *bm_conv_sliding_kernel(const bm_conv_layout *layout) {
    const bm_window *window = &layout->shape.window;
    const int64_t size = window->kernel[1], stride = window->stride[1];
    if (layout->spatial_axes != 2 || size != window->kernel[2] || size > 7 ||
        stride > (window->dilation[1] > 1 ? 1 : 2))
        return NULL;
    if (layout->depth != 4) return NULL;
    return BM_PICK_KERNELS(bm_sliding, layout->isa)->by_size_and_stride[size][stride];
}

static void lay_out_depthwise(bm_conv_layout *layout) {
    const bm_window *window = &layout->shape.window;
    layout->family = BM_DEPTHWISE;
    const int64_t channels = layout->shape.groups;
    // The sliding tile can load a vector from two places, but not from three.
    const bool over_gaps = bm_conv_sliding_kernel(layout) &&
                           bm_slides_over_gaps(window->kernel[1], window->stride[1]) &&
                           (channels >= layout->slots || (channels >= 32 && channels % 16 == 0));
    if (window->stride[2] == 1 || over_gaps) layout->fold = choose_fold(channels, layout->slots);
    layout->blocks = bm_divide_up(layout->fold * layout->shape.groups, layout->slots);

    layout->span = bm_conv_sliding_kernel(layout) ? window->kernel[1] : 1;
    layout->steps =
        layout->span > 1 ? bm_sliding_steps(layout->span) : bm_divide_up(bm_window_taps(window), layout->depth);
    layout->vector_bytes = layout->steps * 4 * layout->lanes;
}

static void try_balancing(bm_conv_layout *layout) {
    bm_conv_layout balanced = *layout;
    balanced.in_pairs = true;
    balanced.depth = 4;
    if (bm_conv_sliding_kernel(&balanced)) *layout = balanced;
}

static void choose_family(bm_conv_layout *layout, bm_isa isa, bool fits_int8, int64_t repeats) {
    // Only the dense tiles take window sums; the others take such weights as int16.
    bm_conv_layout other = *layout;
    use_isa(&other, fits_int8 ? isa : bm_isas[isa].base);
    use_isa(layout, isa);
    double dense_cycles = lay_out_dense(layout, fits_int8);
    if (bm_isas[isa].byte_pairs && fits_int8) dense_cycles = try_pairs(layout, dense_cycles, repeats);
    const int64_t widest = bm_max(group_inputs(layout), group_outputs(layout));
    if (widest == 1) {
        if (bm_isas[isa].byte_pairs && fits_int8 && repeats != BM_NO_PAIRS) try_balancing(&other);
        lay_out_depthwise(&other);
        *layout = other;
    } else if (layout->shape.groups > 1 && widest <= other.slots && lay_out_grouped(&other) < dense_cycles) {
        *layout = other;
    }
}

void bm_conv_lay_out(bm_conv_layout *layout, bm_isa isa, bool fits_int8, int64_t repeats) {
    choose_family(layout, isa, fits_int8, repeats);
    layout->channel_array_count = BM_CHANNEL_ARRAYS;
    if (layout->family == BM_DEPTHWISE) layout->channel_array_count += layout->in_pairs;
    if (layout->skips_taps) layout->channel_array_count += bm_window_taps(&layout->shape.window);

    layout->lane_sources_at = bm_round_up(sizeof *layout, BM_CACHE_LINE);
    layout->ones_at = layout->lane_sources_at + bm_round_up(layout->rounds * layout->lanes * 4, BM_CACHE_LINE);
    layout->repeats_at = layout->ones_at + (layout->window_sums ? layout->vector_bytes : 0);
    layout->channel_arrays_at =
        layout->repeats_at +
        bm_round_up(layout->repeats ? layout->blocks * (1 + layout->repeats) * 4 : 0, BM_CACHE_LINE);
    layout->weights_at = bm_round_up(bm_conv_channel_arrays_at(layout, layout->blocks), BM_CACHE_LINE);
    const bm_block last = bm_conv_block(layout, layout->blocks - 1);
    layout->bytes = bm_conv_weights_at(layout, &last) + last.vectors * layout->vector_bytes;
}

bm_block bm_conv_block(const bm_conv_layout *layout, int64_t index) {
    const int64_t inputs = group_inputs(layout), outputs = group_outputs(layout);
    if (layout->family != BM_DENSE) {
        const int64_t size = layout->family == BM_GROUPED ? layout->block_groups : layout->slots;
        const int64_t first = index * size, groups = bm_min(size, layout->fold * layout->shape.groups - first);
        return (bm_block){first * inputs, first * outputs, 4 * index, groups * outputs, 4};
    }
    const int64_t parts = layout->blocks / layout->shape.groups, group = index / parts;
    const int64_t vectors = bm_divide_up(outputs, layout->lanes);
    const int64_t first = bm_part_start(vectors, parts, index % parts),
                  end = bm_part_start(vectors, parts, index % parts + 1);
    return (bm_block){group * inputs, group * outputs + first * layout->lanes, group * vectors + first,
                      bm_min(end * layout->lanes, outputs) - first * layout->lanes, end - first};
}

int bm_conv_slot(const bm_conv_layout *layout, int channel) {
    if (layout->family == BM_GROUPED) return channel % 4 * layout->lanes + channel / 4;
    if (layout->family == BM_DEPTHWISE) return channel / 4 % 4 * layout->lanes + channel / 16 * 4 + channel % 4;
    return channel;
}

void bm_conv_weight_positions(const bm_conv_layout *layout, const bm_block *block, int channel, int64_t *positions) {
    const int64_t taps = bm_window_taps(&layout->shape.window), inputs = group_inputs(layout);
    const int depth = layout->depth, passes = 4 / depth;
    const int64_t row = block->vectors * layout->lanes * depth;
    if (layout->family == BM_DENSE) {
        const int64_t length = bm_segment_taps(&layout->shape) * inputs;
        for (int64_t step = 0; step < layout->steps; step++)
            for (int i = 0; i < bm_min(depth, length - step % layout->segment_steps * depth); i++)
                *positions++ = step * row + i;
    } else if (layout->family == BM_GROUPED) {
        const int first = channel / group_outputs(layout) * inputs - 4 * bm_conv_first_word(layout, channel / 4);
        for (int input = 0; input < inputs; input++) {
            const int byte = first + input;
            const int64_t position = (byte / 4 * passes + byte % passes) * taps * row + byte % 4 / passes;
            for (int64_t tap = 0; tap < taps; tap++) positions[tap * inputs + input] = position + tap * row;
        }
    } else {
        const int64_t members = taps / layout->span;
        for (int64_t tap = 0; tap < taps; tap++) {
            const int64_t kernel_row = tap / members, member = tap % members;
            const int64_t step = bm_divide_up(kernel_row, depth); // of a stack, which starts with its lowest row
            *positions++ = member == depth && bm_stacks_last_column(layout->span)
                               ? (layout->span + step) * row + step * depth - kernel_row
                               : (member / depth * layout->span + kernel_row) * row + member % depth;
        }
    }
}
