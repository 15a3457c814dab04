// Shares a map's elements among threads. A map from one byte to one byte runs as a table.
#include "ops/map/runner.h"

#include "base/dtype.h"
#include "base/memory.h"
#include "base/operator.h"

// Threads divide the elements at multiples of this, which is whole blocks and whole cache lines.
enum { SHARE_UNIT = 1024 };

typedef struct {
    const bm_map_kernels *kernels;
    bm_map_runner runner;
    uint8_t table[256];
} map_plan;

static bool is_table(const bm_map *map) {
    return map->input_count == 1 && bm_dtype_bytes(map->inputs[0].dtype) == 1 && bm_dtype_bytes(map->output_dtype) == 1;
}

static void map_elements(const void *fields, const bm_op_task *task) {
    const map_plan *plan = fields;
    const bm_map_runner *runner = &plan->runner;
    const int64_t first = task->first * SHARE_UNIT, count = bm_min(task->end * SHARE_UNIT, runner->elements) - first;
    uint8_t *output = (uint8_t *)task->output + first * bm_dtype_bytes(runner->map->output_dtype);
    if (is_table(runner->map))
        plan->kernels->look_up(plan->table, (const uint8_t *)task->inputs[0] + first, output, count);
    else
        bm_map_run_range(runner, task->inputs, first, count, output, task->thread_scratch);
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

BM_PLANNER(bm_map_plan, bm_map) {
    map_plan plan = {.kernels = BM_PICK_KERNELS(bm_map_kernels, isa)};
    if (bm_map_prepare(&plan.runner, isa, options)) return BM_INVALID;
    if (is_table(options) && !fill_table(&plan)) return bm_fail(BM_NO_MEMORY, "no memory to fill a lookup table");
    const double effort = is_table(options) ? 1 : plan.runner.effort;
    const bm_operator op = {
        .task = map_elements,
        .units = bm_divide_up(plan.runner.elements, SHARE_UNIT),
        .cycles = plan.runner.elements * (effort + 4) / 16, // moving an element takes as long as a few steps
        .work = plan.runner.elements * (options->input_count + effort),
        .thread_scratch_bytes = plan.runner.scratch_bytes,
        .one_task_per_thread = true,
    };
    return bm_plan_operator(&op, &plan, sizeof plan, created);
}
