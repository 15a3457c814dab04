// How a product's work is cut for more than two threads. Its rows (pixels, patches or tokens) are cut into bands, and
// a task is some blocks of columns for one band.
//
// Rows usually need preparing: quantizing, or a transform. Where bands are fewer than threads, a first loop prepares
// each band once, in pieces, and leaves it in the scratch of the worker with its number. Any thread can then take any
// task at no extra cost, so tasks can be small. Two threads gain nothing from this, and each plan has its own rule for
// them.
#pragma once

#include "base/compiler.h"

#include <stdbool.h>

// Costs are in the time of one block for one tile of rows.
typedef struct {
    int64_t tiles, most_tiles; // of all rows, and the most that a band may have
    int64_t blocks;
    double block_cost; // what a block takes in any band besides its tiles, as for fetching its weights
    double tile_cost;  // what a tile takes on each thread that works on it
} bm_band_costs;

BM_INLINE bool bm_are_many(int threads) { return threads > 2; }

BM_INLINE bool bm_shares_bands(int threads, int64_t bands) { return bm_are_many(threads) && bands < threads; }

// The tiles in a band with which the last thread ends soonest.
int64_t bm_choose_band(const bm_band_costs *costs, int threads);

// The tasks for work of so many cycles, if turning to another thread's tasks costs little.
int64_t bm_small_tasks_for(int threads, double cycles);
