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

typedef struct {
    _Alignas(BM_CACHE_LINE) int64_t band;
} held_band;

typedef struct {
    const bm_band_plan *plan;
    bm_band common;
    held_band *held; // by each thread's scratch
    bool prepares;
    int64_t parts; // of each band
} band_loop;

static void run_task(const void *context, int64_t task, int worker) {
    const band_loop *loop = context;
    const bm_band_plan *plan = loop->plan;
    bm_band band = loop->common;
    band.number = task / loop->parts;
    band.prepared = band.scratch + (plan->prepare ? band.number : worker) * plan->worker_bytes;
    band.scratch += worker * plan->worker_bytes;
    band.is_new = (loop->prepares || !plan->prepare) && loop->held[worker].band != band.number;
    loop->held[worker].band = band.number;
    const int64_t part = task % loop->parts, count = loop->prepares ? plan->units : plan->blocks;
    const int64_t first = bm_part_start(count, loop->parts, part), end = bm_part_start(count, loop->parts, part + 1);
    (loop->prepares ? plan->prepare : plan->compute)(plan, &band, first, end);
}

void bm_run_bands_sharing(const bm_band_plan *plan, const void *const *inputs, void *output, void *scratch,
                          const void *shared) {
    held_band held[plan->threads];
    for (int worker = 0; worker < plan->threads; worker++) held[worker].band = -1;
    band_loop loop = {plan, {inputs, output, shared, .scratch = scratch}, held, .prepares = true};
    if (plan->prepare) loop.parts = bm_min(plan->units, bm_divide_up(bm_tasks_for(plan->threads), plan->bands));
    bm_parallel_for(plan->bands * loop.parts, plan->threads, run_task, &loop);
    loop.prepares = false, loop.parts = plan->parts;
    bm_parallel_for(plan->bands * loop.parts, plan->threads, run_task, &loop);
}

bm_status bm_run_bands(const bm_plan *plan, const void *const *inputs, void *output, void *scratch) {
    bm_run_bands_sharing((const bm_band_plan *)plan, inputs, output, scratch, NULL);
    return BM_OK;
}
