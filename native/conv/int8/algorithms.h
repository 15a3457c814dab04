// Where quantized convolution starts. A layer goes through four stages, and its algorithm has a part in each:
//
//   lay out   once, from the weights: choose the algorithm, and work out the size of the packed form (algorithms.c)
//   pack      once: write the weights in the order that the tiles read them (pack.c, layout.h)
//   plan      for each input shape: cut the output into tasks (plan.h)
//   run       each task hands jobs to the tiles (job.h, tile.h)
//
// All algorithms give the same exact sums. Each is one row of the table in algorithms.c, and lives in dense/, grouped/
// or depthwise/. Winograd has no row: it reads the dense packed form, so the dense plan chooses it by the input's size.
#pragma once

#include "conv/int8/layout.h"

#include <math.h>

// What an algorithm may know of the weights when it lays them out.
typedef struct {
    const bm_conv_tensors *tensors;
    bool fit_int8; // every weight does, after its zero point is subtracted
} bm_conv_weights;

// The cycles of an algorithm that cannot run a layer, or should leave it to another.
#define BM_UNSUITED INFINITY

typedef struct {
    const char *name; // the start of the layer's kernel name

    // Fills in the layout's fields from `isa` to `table_bytes`; `isa` starts as the set that the caller asked for.
    // Returns about the cycles that one output pixel will take. The lowest wins, and of equals the first in the table.
    double (*lay_out)(bm_conv_layout *layout, const bm_conv_weights *weights);

    bm_block (*block)(const bm_conv_layout *layout, int64_t index);
    bm_lane_order lane_order;

    // Says where each weight of a block's channel goes, in the order [tap][input channel]: how many elements it lies
    // after the channel's first packed one.
    void (*weight_positions)(const bm_conv_layout *layout, const bm_block *block, int channel, int64_t *positions);

    // Runs once the weights are in those positions, to write a table or to rewrite the weights. May be NULL.
    void (*finish_packing)(bm_conv_layout *packed);
    // Undoes that rewriting, for unpacking. NULL if there was none.
    void (*restore_weights)(bm_conv_layout *packed);

    bm_status (*plan)(const bm_conv_layout *packed, const bm_extents *extents, bm_plan **plan);
} bm_conv_algorithm;

extern const bm_conv_algorithm bm_dense_algorithm, bm_dense_pairs_algorithm, bm_dense_outliers_algorithm,
    bm_grouped_algorithm, bm_depthwise_sliding_algorithm, bm_depthwise_balanced_algorithm, bm_depthwise_algorithm,
    bm_dense_matrices_algorithm;

const bm_conv_algorithm *bm_algorithm_of(const bm_conv_layout *layout);

// Chooses the fastest algorithm, and fills in the layout's fields from `algorithm` on. Those before must be set.
void bm_choose_algorithm(bm_conv_layout *layout, bm_isa isa, const bm_conv_weights *weights);

// Sets the layout's instruction set, and the sizes that follow from it.
void bm_conv_use_isa(bm_conv_layout *layout, bm_isa isa);

// The `block` function of the algorithms whose blocks are `block_groups` whole groups, four vectors wide.
bm_block bm_block_of_groups(const bm_conv_layout *layout, int64_t index);
