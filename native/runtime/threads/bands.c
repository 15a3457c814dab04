#include "runtime/threads/bands.h"

#include "runtime/threads/thread_pool.h"

#include <math.h>

enum { TASK_CYCLES = 10000, MOST_TASKS_PER_THREAD = 16 };

// Threads do not end together: the last takes about half a block longer than its share.
static double time_of(const bm_band_costs *costs, int threads, int64_t bands, int64_t tiles) {
    const int64_t visited = bm_divide_up(bands, threads) + (bands % threads && threads % bands);
    return (bm_divide_up(bands * costs->blocks, threads) + 0.5) * (tiles + costs->block_cost) +
           visited * tiles * costs->tile_cost;
}

int64_t bm_choose_band(const bm_band_costs *costs, int threads) {
    int64_t best = 1;
    double least = INFINITY;
    for (int64_t tiles = bm_min(costs->most_tiles, costs->tiles); tiles > 0; tiles--) {
        const int64_t bands = bm_divide_up(costs->tiles, tiles);
        tiles = bm_divide_up(costs->tiles, bands);
        const double time = time_of(costs, threads, bands, tiles);
        if (time < least) least = time, best = tiles;
        if (bands >= bm_tasks_for(threads)) break;
    }
    return best;
}

int64_t bm_small_tasks_for(int threads, double cycles) {
    const int64_t most = bm_are_many(threads) ? MOST_TASKS_PER_THREAD * threads : 0;
    return bm_max(bm_tasks_for(threads), cycles < most * TASK_CYCLES ? cycles / TASK_CYCLES : most);
}
