// When each depthwise algorithm applies, and where its weights go.
#include "conv/int8/depthwise/depthwise.h"

enum { MAX_FOLD = 8, LARGEST_SLIDING_SIZE = 7 };

// Only these three take a depthwise layer, and a sliding tile is always the faster, so the table's order decides.
static const double SUITED = 0;

// At stride 1 a row's channels are one run of bytes, so a few pixels together can fill the vectors that one would not.
// A larger fold packs more copies of the weights, and must save 7% of the vectors to be worth it.
static int choose_fold(int64_t channels, int slots) {
    int best = 1;
    for (int fold = 2; fold <= bm_max(MAX_FOLD, slots / channels); fold++)
        if (bm_divide_up(fold * channels, slots) * best < 0.93 * bm_divide_up(best * channels, slots) * fold)
            best = fold;
    return best;
}

static void lay_out_blocks(bm_conv_layout *layout, bool can_fold, int64_t steps) {
    if (can_fold) layout->fold = choose_fold(layout->shape.groups, layout->slots);
    layout->block_groups = layout->slots;
    layout->blocks = bm_divide_up(layout->fold * layout->shape.groups, layout->slots);
    layout->steps = steps;
    layout->vector_bytes = steps * 4 * layout->lanes;
}

static double lay_out_depthwise(bm_conv_layout *layout, const bm_conv_weights *weights) {
    if (!bm_is_depthwise(layout)) return BM_UNSUITED;
    // These tiles have no window sums, so weights that do not fit int8 run as words.
    if (!weights->fit_int8) bm_conv_use_isa(layout, bm_isas[layout->isa].base);
    const bm_window *window = &layout->shape.window;
    lay_out_blocks(layout, window->stride[2] == 1, bm_divide_up(bm_window_taps(window), layout->depth));
    return SUITED;
}

static void depthwise_weight_positions(const bm_conv_layout *layout, const bm_block *block, int channel,
                                       int64_t *positions) {
    (void)channel;
    const int64_t row = block->vectors * layout->lanes * layout->depth;
    for (int64_t tap = 0; tap < bm_window_taps(&layout->shape.window); tap++)
        positions[tap] = tap / layout->depth * row + tap % layout->depth;
}

// ---- Sliding

bm_sliding_kernel *bm_sliding_kernel_for(const bm_conv_layout *layout) {
    const bm_window *window = &layout->shape.window;
    const int64_t size = window->kernel[1], stride = window->stride[1];
    if (layout->spatial_axes != 2 || size != window->kernel[2] || size > LARGEST_SLIDING_SIZE ||
        stride > (window->dilation[1] > 1 ? 1 : 2))
        return NULL;
    return BM_PICK_KERNELS(bm_sliding, layout->isa)->by_size_and_stride[size][stride];
}

static bool can_slide(const bm_conv_layout *layout, const bm_conv_weights *weights) {
    return bm_is_depthwise(layout) && weights->fit_int8 && bm_isas[layout->isa].byte_masks &&
           bm_sliding_kernel_for(layout);
}

static double lay_out_square(bm_conv_layout *layout) {
    const bm_window *window = &layout->shape.window;
    const int64_t channels = layout->shape.groups, size = window->kernel[1];
    // A stride leaves gaps between folded pixels. The tile can load a vector from two places, but not from three.
    const bool over_gaps = bm_slides_over_gaps(size, window->stride[1]) &&
                           (channels >= layout->slots || (channels >= 32 && channels % 16 == 0));
    layout->depth = 4;
    lay_out_blocks(layout, window->stride[2] == 1 || over_gaps, bm_sliding_steps(size));
    return SUITED;
}

static double lay_out_sliding(bm_conv_layout *layout, const bm_conv_weights *weights) {
    return layout->depth == 4 && can_slide(layout, weights) ? lay_out_square(layout) : BM_UNSUITED;
}

static double lay_out_balanced(bm_conv_layout *layout, const bm_conv_weights *weights) {
    if (!bm_isas[layout->isa].byte_pairs || !can_slide(layout, weights) || !bm_can_balance(layout, weights->tensors))
        return BM_UNSUITED;
    layout->extra_arrays = 1; // as bytes, [column][channel]: 255 where the column is inverted
    return lay_out_square(layout);
}

// A stacked last column has two steps, which hold its kernel rows (0, -, -, -) and (4, 3, 2, 1).
static void sliding_weight_positions(const bm_conv_layout *layout, const bm_block *block, int channel,
                                     int64_t *positions) {
    (void)channel;
    const int64_t size = layout->shape.window.kernel[1], step_length = block->vectors * layout->lanes * 4;
    for (int64_t row = 0; row < size; row++) {
        const int64_t stack = bm_divide_up(row, 4);
        for (int64_t column = 0; column < size; column++)
            *positions++ = column == 4 && bm_stacks_last_column(size)
                               ? (size + stack) * step_length + 4 * stack - row
                               : (column / 4 * size + row) * step_length + column % 4;
    }
}

// clang-format off
const bm_conv_algorithm bm_depthwise_sliding_algorithm = {
    "depthwise_sliding", lay_out_sliding, bm_block_of_groups, BM_BY_BLOCK, sliding_weight_positions,
    .plan = bm_sliding_plan};
const bm_conv_algorithm bm_depthwise_balanced_algorithm = {
    "depthwise_balanced", lay_out_balanced, bm_block_of_groups, BM_BY_BLOCK, sliding_weight_positions,
    .finish_packing = bm_balance, .restore_weights = bm_unbalance, .plan = bm_sliding_plan};
const bm_conv_algorithm bm_depthwise_algorithm = {
    "depthwise", lay_out_depthwise, bm_block_of_groups, BM_BY_BLOCK, depthwise_weight_positions,
    .plan = bm_depthwise_plan};
// clang-format on
