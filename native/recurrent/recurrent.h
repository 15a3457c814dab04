// The part of an RNN, a GRU or an LSTM that must go step by step. The product with the inputs is an ordinary matrix
// product for all steps at once, and has already been done. What is left for each step is to multiply the hidden state
// by the recurrent weights (product.c), and to turn both products into the next state (cells.c). plan.c has the loop.
//
// Each sum is one chain of FMAs in the order of the hidden units, so its bits depend on no tile and no other row.
#pragma once

#include "bytemill.h"
#include "simd/isa.h"

// sums[row][panel][column] = the sum over k of states[row][k] * weights[panel][k][column]
typedef struct {
    const float *states, *weights;
    float *sums;
    int64_t rows, depth, state_pitch, sum_pitch; // the pitches are in floats, from one row to the next
    bool backwards;                              // the order of the panels
} bm_recurrent_product;

typedef struct {
    void (*multiply)(const bm_recurrent_product *product, int64_t first_panel, int64_t end_panel);
} bm_recurrent_product_kernels;

// One step of one row in one direction. `projected` and `sums` have the gates one after another, in ONNX's order.
typedef struct {
    const bm_recurrent_options *options;
    const bm_gate_activation *activations;
    const float *projected, *sums, *extra;
    const float *candidate_sums; // of a GRU's third gate
    float *hidden, *cell;        // the states, which are updated in place
    float *output;
} bm_cell_job;

typedef void bm_cell_kernel(const bm_cell_job *job);

typedef struct {
    bm_cell_kernel *update[BM_CELL_COUNT];
    bm_cell_kernel *reset; // writes the hidden state times the reset gate to `output`, for BM_CELL_GRU
} bm_cell_kernels;

BM_DECLARE_KERNELS(bm_recurrent_product_kernels, bm_recurrent_products);
BM_DECLARE_KERNELS(bm_cell_kernels, bm_cells);
