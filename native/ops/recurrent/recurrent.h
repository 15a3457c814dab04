// The part of an RNN, a GRU or an LSTM that must go step by step. The product with the inputs is an ordinary matrix
// product for all steps at once, and has already been done. What is left for each step is to multiply the hidden state
// by the recurrent weights (gemm/), and to turn both products into the next state (cells.c). plan.c has the loop.
#pragma once

#include "bytemill.h"
#include "simd/isa.h"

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

BM_DECLARE_KERNELS(const bm_cell_kernels, bm_cells);
