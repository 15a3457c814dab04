// How a product's work is shared among threads. Its rows (pixels, patches or tokens) are cut into bands, and a task is
// some blocks of columns for one band.
//
// Rows usually need preparing: quantizing, or a transform. Where bands are fewer than threads, a first loop prepares
// each band once, in pieces, and leaves it in the scratch of the worker with its number. Any thread can then take any
// task at no extra cost, so tasks can be small. Two threads gain nothing from this: each prepares a band for itself.
#pragma once

#include "base/compiler.h"
#include "base/plan.h"

// What a task knows of its run and its band.
typedef struct {
    const void *const *inputs;
    void *output;
    const void *shared; // what the plan found out about the whole input, if it looked
    int64_t number;
    uint8_t *scratch, *prepared; // the thread's own, and the one for the band's rows, which differs if bands are shared
    bool is_new;                 // the thread must fetch the rows: its scratch is not as a task of this band left it
} bm_band;

typedef struct bm_band_plan bm_band_plan;
typedef void bm_band_function(const bm_band_plan *plan, const bm_band *band, int64_t first, int64_t end);

// The start of a plan that runs in bands. Its `run` is bm_run_bands.
struct bm_band_plan {
    bm_plan base;
    bm_band_function *prepare, *compute; // a range of `units`, and of `blocks`. Only shared bands have a `prepare`
    int64_t bands, units, blocks, parts; // `units` is of the largest band, and `parts` is the tasks for each
    int64_t worker_bytes;
    int threads;
};

bm_status bm_run_bands(const bm_plan *plan, const void *const *inputs, void *output, void *scratch);
void bm_run_bands_sharing(const bm_band_plan *plan, const void *const *inputs, void *output, void *scratch,
                          const void *shared);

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
