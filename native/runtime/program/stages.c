// Runs a model's stages, and the turns of its loops, without Python. One whose sizes were met before costs only its
// steps.
#include "base/compiler.h"
#include "base/status.h"
#include "bytemill_stages.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

// What running and binding a step cost beside its arithmetic, in operations that would take as long. Without these, a
// loop of tiny steps could run for hours within a limit that is meant to allow seconds.
enum { WORK_TO_RUN = 2048, WORK_TO_BIND = 32768 };
enum { PAGE_BYTES = 4096, HUGE_BYTES = 4 << 20 };

// A stage bound to one set of sizes. `numbers` has those, then the bytes of each output, and then their shapes.
typedef struct bm_bound_stage {
    const bm_stage *stage;
    bm_binding binding;
    int64_t least_bytes; // of its arena and outputs, so that a refusal can name all that the stage needs
    int64_t numbers[];
} bm_bound_stage;

static void unbind(bm_bound_stage *bound) {
    if (bound) bm_schedule_destroy(bound->binding.schedule);
    free(bound);
}

void bm_junction_finish(bm_junction *junction) {
    for (size_t i = 0; i < sizeof junction->bound / sizeof *junction->bound; i++) unbind(junction->bound[i]);
}

// Consecutive values of any one size, such as the number of the turn, get different places.
static bm_bound_stage **place_for_sizes(bm_junction *junction) {
    uint64_t hash = 0;
    for (int i = 0; i < junction->axis_count; i++) hash = 37 * hash + junction->axes[i]->integer;
    return &junction->bound[hash % (sizeof junction->bound / sizeof *junction->bound)];
}

static bool has_sizes(const bm_bound_stage *bound, const bm_junction *junction) {
    for (int i = 0; bound && i < junction->axis_count; i++)
        if (bound->numbers[i] != junction->axes[i]->integer) return false;
    return bound;
}

// Leaves `place` as it is if the stage does not take the sizes. Python then meets any error again, and can explain it.
static bm_status bind(bm_runner *runner, const bm_stage *stage, bm_bound_stage **place) {
    const int axis_count = runner->at->axis_count, count = axis_count + stage->output_count;
    bm_bound_stage *bound = malloc(sizeof *bound + (count + stage->program->reported_count) * sizeof(int64_t));
    if (!bound) return bm_fail(BM_NO_MEMORY, "no memory to plan for this shape");
    for (int i = 0; i < axis_count; i++) bound->numbers[i] = runner->at->axes[i]->integer;
    int64_t *bytes = bound->numbers + axis_count, *shapes = bound->numbers + count;
    const bm_status status = bm_program_bind(stage->program, bound->numbers, shapes, &bound->binding);
    if (!bound->binding.schedule) {
        free(bound);
        return status == BM_NO_MEMORY ? status : BM_OK;
    }
    bound->least_bytes = bound->binding.arena_bytes;
    for (int i = 0; i < stage->output_count; i++) {
        bytes[i] = stage->outputs[i].element_bytes;
        for (int axis = 0; axis < stage->outputs[i].rank; axis++) bytes[i] *= *shapes++;
        bound->least_bytes += bytes[i];
    }
    bound->stage = stage;
    bound->binding.work += (double)WORK_TO_RUN * stage->program->step_count;
    runner->bound_bytes += bound->binding.schedule_bytes - (*place ? (*place)->binding.schedule_bytes : 0);
    unbind(*place);
    *place = bound;
    return BM_OK;
}

static void release(bm_runner *runner, bm_block *block) {
    if (block->capacity) free(block->data);
    runner->bytes -= block->capacity;
    *block = (bm_block){0};
}

static void clear(bm_runner *runner, bm_variable *variable) {
    release(runner, &variable->block);
    release(runner, &variable->spare);
}

static bool may_take(bm_runner *runner, int64_t bytes) {
    runner->wanted_bytes = bm_max(runner->wanted_bytes, runner->bytes + bytes);
    if (runner->wanted_bytes > runner->allowed_bytes) runner->stop = BM_RUNNER_NEED_ALLOWANCE;
    return !runner->stop;
}

// A large block asks for huge pages, as NumPy does for the arena of a model with one stage.
static bm_status allocate(bm_block *block, int64_t bytes) {
    uint8_t *data = aligned_alloc(BM_CACHE_LINE, bytes);
    *block = (bm_block){data, data ? bytes : 0};
    if (!data)
        return bm_fail(BM_NO_MEMORY, "there is no room for the %lld bytes that this run needs", (long long)bytes);
    const int64_t skipped = -(uintptr_t)data % PAGE_BYTES;
    if (bytes >= HUGE_BYTES) madvise(data + skipped, bytes - skipped, MADV_HUGEPAGE);
    return BM_OK;
}

// Gives a block room for `bytes`, and keeps its first `kept`. Growing by half keeps the copies of a long list few.
static bm_status reserve(bm_runner *runner, bm_block *block, int64_t bytes, int64_t kept, int64_t arena_bytes) {
    if (bytes < block->capacity) return BM_OK;
    const int64_t capacity = bm_round_up(bm_max(bytes + 1, block->capacity / 2 * 3), BM_CACHE_LINE);
    if (!kept) release(runner, block);
    if (!may_take(runner, arena_bytes + capacity)) return BM_OK;
    bm_block larger;
    if (allocate(&larger, capacity)) return BM_NO_MEMORY;
    if (kept) memcpy(larger.data, block->data, kept);
    release(runner, block);
    *block = larger;
    runner->bytes += capacity;
    return BM_OK;
}

static bm_status gather_buffers(bm_runner *runner, const bm_bound_stage *bound, const int64_t *bytes) {
    const bm_stage *stage = bound->stage;
    const int64_t arena_bytes = bound->binding.arena_bytes;
    void **inputs = stage->buffers + 1, **outputs = inputs + stage->input_count;
    for (int i = 0; i < stage->input_count; i++) inputs[i] = stage->inputs[i]->block.data;
    for (int i = 0; i < stage->output_count && !runner->stop; i++) {
        bm_variable *variable = stage->outputs[i].variable;
        bm_block *block = stage->outputs[i].appends ? &variable->block : &variable->spare;
        const int64_t kept = stage->outputs[i].appends ? variable->bytes : 0;
        if (reserve(runner, block, kept + bytes[i], kept, arena_bytes)) return BM_NO_MEMORY;
        outputs[i] = (void *)((uintptr_t)block->data + kept);
    }
    if (may_take(runner, arena_bytes) && runner->arena.capacity < arena_bytes) {
        free(runner->arena.data);
        if (allocate(&runner->arena, arena_bytes)) return BM_NO_MEMORY;
    }
    stage->buffers[0] = runner->arena.data;
    return BM_OK;
}

static bm_status take_output(const bm_stage_output *output, int64_t bytes) {
    bm_variable *variable = output->variable;
    if (output->appends)
        variable->bytes += bytes;
    else
        *variable = (bm_variable){variable->spare, variable->block, bytes, variable->previous};
    for (int i = 0; i < output->set_count; i++) {
        const bm_value size = *output->sets[i] = ((const bm_value *)variable->block.data)[i];
        if (output->is_real && !isfinite(size.real))
            return bm_fail(BM_INVALID, "%s: a size cannot come from %g", output->title, size.real);
    }
    return BM_OK;
}

// Runs the next stage, or sets `stop`.
static bm_status advance(bm_runner *runner) {
    bm_junction *junction = runner->at;
    bm_bound_stage **place = place_for_sizes(junction);
    bm_status status = BM_OK;
    double binding_work = 0;
    for (const bm_stage *stage = junction->last_stage; !has_sizes(*place, junction); stage = stage->previous) {
        if (!stage) runner->stop = BM_RUNNER_NEED_STAGE;
        if (!stage || (status = bind(runner, stage, place))) return status;
        binding_work += (double)WORK_TO_BIND * (has_sizes(*place, junction) ? stage->program->step_count : 1);
    }
    const bm_bound_stage *bound = *place;
    const bm_stage *stage = bound->stage;
    const int64_t *bytes = bound->numbers + junction->axis_count;
    runner->wanted_work = runner->work + bound->binding.work;
    runner->wanted_bytes = bm_max(runner->wanted_bytes, bound->least_bytes);
    if (!may_take(runner, 0) || runner->wanted_work > runner->allowed_work) runner->stop = BM_RUNNER_NEED_ALLOWANCE;
    if (runner->stop || (status = gather_buffers(runner, bound, bytes)) || runner->stop) return status;

    // Binding is counted afterwards, so that a stage which was allowed runs even if it had to be bound again.
    runner->work = runner->wanted_work + binding_work;
    status = bm_schedule_run(bound->binding.schedule, stage->buffers, stage->seconds);
    for (int i = 0; i < stage->output_count && !status; i++) status = take_output(&stage->outputs[i], bytes[i]);
    for (int i = 0; i < stage->spent_count; i++) clear(runner, stage->spent[i]);
    runner->ran = stage, runner->shapes = bytes + stage->output_count;
    runner->at = stage->condition && stage->condition->integer ? stage->yes : stage->no;
    return status;
}

bm_status bm_runner_run(bm_runner *runner) {
    bm_status status = BM_OK;
    runner->stop = BM_RUNNER_ENDED;
    while (runner->at && !status && !runner->stop) status = advance(runner);
    return status;
}

void bm_runner_finish(bm_runner *runner) {
    for (bm_variable *variable = runner->last_variable; variable; variable = variable->previous)
        clear(runner, variable);
    runner->work = runner->wanted_work = runner->wanted_bytes = 0;
}

void bm_runner_destroy(bm_runner *runner) { free(runner->arena.data); }

void *bm_runner_take(bm_runner *runner, bm_variable *variable) {
    runner->bytes -= variable->block.capacity;
    variable->block.capacity = 0;
    return variable->block.data;
}

void bm_free(void *data) { free(data); }
