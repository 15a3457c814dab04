// Shares a map's elements among threads. A map from one byte to one byte runs as a table.
#include "ops/map/runner.h"

#include "base/dtype.h"
#include "base/memory.h"
#include "base/plan.h"
#include "base/status.h"
#include "runtime/threads/thread_pool.h"

// Threads divide the elements at multiples of this, which is whole blocks and whole cache lines.
enum { SHARE_UNIT = 1024 };

typedef struct {
    bm_plan base;
    const bm_map_kernels *kernels;
    bm_map_runner runner;
    int64_t units;
    int threads;
    uint8_t table[256];
} map_plan;

typedef struct {
    const map_plan *plan;
    const void *const *inputs;
    uint8_t *output, *scratch;
} map_call;

static bool is_table(const bm_map *map) {
    return map->input_count == 1 && bm_dtype_bytes(map->inputs[0].dtype) == 1 && bm_dtype_bytes(map->output_dtype) == 1;
}

static void run_share(const void *context, int64_t task, int worker) {
    const map_call *call = context;
    const map_plan *plan = call->plan;
    const bm_map_runner *runner = &plan->runner;
    const int64_t first = bm_part_start(plan->units, plan->threads, task) * SHARE_UNIT;
    const int64_t count =
        bm_min(bm_part_start(plan->units, plan->threads, task + 1) * SHARE_UNIT, runner->elements) - first;
    uint8_t *output = call->output + first * bm_dtype_bytes(runner->map->output_dtype);
    if (is_table(runner->map))
        plan->kernels->look_up(plan->table, (const uint8_t *)call->inputs[0] + first, output, count);
    else
        bm_map_run_range(runner, call->inputs, first, count, output, call->scratch + worker * runner->scratch_bytes);
}

static bm_status run(const bm_plan *base, const void *const *inputs, void *output, void *scratch) {
    const map_plan *plan = (const map_plan *)base;
    if (plan->units)
        bm_parallel_for(plan->threads, plan->threads, run_share, &(map_call){plan, inputs, output, scratch});
    return BM_OK;
}

// The table holds what the program itself gives for each byte.
static bool fill_table(map_plan *plan) {
    void *slots = bm_thread_scratch(plan->runner.scratch_bytes);
    if (!slots) return false;
    for (int byte = 0; byte < 256; byte++) plan->table[byte] = byte;
    uint64_t former = bm_enter_standard_floats();
    plan->runner.run_flat(plan->runner.map, (const void *[]){plan->table}, plan->table, 256, slots);
    bm_leave_standard_floats(former);
    return true;
}

bm_status bm_map_plan(bm_isa isa, const bm_map *map, bm_plan **result) {
    bm_map_runner runner;
    if (bm_map_prepare(&runner, isa, map)) return BM_INVALID;
    map_plan *plan = bm_plan_create(sizeof *plan, run);
    if (!plan) return BM_NO_MEMORY;
    plan->kernels = BM_PICK_KERNELS(bm_map_kernels, isa);
    plan->runner = runner;
    plan->units = bm_divide_up(runner.elements, SHARE_UNIT);
    const double effort = is_table(map) ? 1 : runner.effort;
    plan->threads = bm_clamp(plan->units, 1, bm_threads_for(runner.elements * effort / 16));
    if (is_table(map) && !fill_table(plan)) {
        bm_plan_destroy(&plan->base);
        return bm_fail(BM_NO_MEMORY, "no memory to fill a lookup table");
    }
    plan->base.cost.scratch_bytes = plan->threads * runner.scratch_bytes;
    plan->base.cost.work = runner.elements * (map->input_count + effort);
    *result = &plan->base;
    return BM_OK;
}
