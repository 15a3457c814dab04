// Runs the stages of loops, turn after turn, without Python. A turn whose sizes were met before costs only its steps.
#include "base/compiler.h"
#include "base/status.h"
#include "bytemill_loops.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// What running and binding a step cost beside its arithmetic, in operations that would take as long. Without these, a
// loop of tiny steps could run for hours within a limit that is meant to allow seconds.
enum { WORK_TO_RUN = 2048, WORK_TO_BIND = 32768 };

// A stage bound to one set of sizes. `numbers` has those, then the bytes of each output, and then their shapes.
typedef struct bm_bound_stage {
    const bm_stage *stage;
    bm_binding binding;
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
static bm_status bind(bm_loops *loops, const bm_stage *stage, bm_bound_stage **place) {
    const int axis_count = loops->at->axis_count, count = axis_count + stage->output_count;
    bm_bound_stage *bound = malloc(sizeof *bound + (count + stage->program->reported_count) * sizeof(int64_t));
    if (!bound) return bm_fail(BM_NO_MEMORY, "no memory to plan a loop's turn");
    for (int i = 0; i < axis_count; i++) bound->numbers[i] = loops->at->axes[i]->integer;
    int64_t *bytes = bound->numbers + axis_count, *shapes = bound->numbers + count;
    const bm_status status = bm_program_bind(stage->program, bound->numbers, shapes, &bound->binding);
    loops->work += WORK_TO_BIND;
    if (!bound->binding.schedule) {
        free(bound);
        return status == BM_NO_MEMORY ? status : BM_OK;
    }
    for (int i = 0; i < stage->output_count; i++) {
        bytes[i] = stage->outputs[i].element_bytes;
        for (int axis = 0; axis < stage->outputs[i].rank; axis++) bytes[i] *= *shapes++;
    }
    bound->stage = stage;
    bound->binding.work += (double)WORK_TO_RUN * stage->program->step_count;
    loops->work += (double)WORK_TO_BIND * stage->program->step_count;
    loops->bound_bytes += bound->binding.schedule_bytes - (*place ? (*place)->binding.schedule_bytes : 0);
    unbind(*place);
    *place = bound;
    return BM_OK;
}

static void release(bm_loops *loops, bm_block *block) {
    if (block->capacity) free(block->data);
    loops->bytes -= block->capacity;
    *block = (bm_block){0};
}

// Gives a block room for `bytes`, and keeps its first `kept`. Growing by half keeps the copies of a long list few.
static bm_status reserve(bm_loops *loops, bm_block *block, int64_t bytes, int64_t kept) {
    if (bytes < block->capacity) return BM_OK;
    const int64_t capacity = bm_round_up(bm_max(bytes + 1, block->capacity / 2 * 3), BM_CACHE_LINE);
    if (!kept) release(loops, block);
    loops->wanted_bytes = bm_max(loops->wanted_bytes, loops->bytes + capacity);
    if (loops->wanted_bytes > loops->allowed_bytes) {
        loops->stop = BM_LOOPS_NEED_ALLOWANCE;
        return BM_OK;
    }
    uint8_t *data = aligned_alloc(BM_CACHE_LINE, capacity);
    if (!data) return bm_fail(BM_NO_MEMORY, "there is no room for the %lld bytes that a loop needs", (long long)bytes);
    if (kept) memcpy(data, block->data, kept);
    release(loops, block);
    *block = (bm_block){data, capacity};
    loops->bytes += capacity;
    return BM_OK;
}

static bm_status gather_buffers(bm_loops *loops, const bm_bound_stage *bound, const int64_t *bytes) {
    const bm_stage *stage = bound->stage;
    bm_status status = reserve(loops, &loops->arena, bound->binding.arena_bytes, 0);
    void **buffer = stage->buffers;
    *buffer++ = loops->arena.data;
    for (int i = 0; i < stage->input_count; i++) *buffer++ = stage->inputs[i]->block.data;
    for (int i = 0; i < stage->output_count && !status && !loops->stop; i++) {
        bm_variable *variable = stage->outputs[i].variable;
        bm_block *block = stage->outputs[i].appends ? &variable->block : &variable->spare;
        const int64_t kept = stage->outputs[i].appends ? variable->bytes : 0;
        status = reserve(loops, block, kept + bytes[i], kept);
        *buffer++ = (void *)((uintptr_t)block->data + kept);
    }
    return status;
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
            return bm_fail(BM_INVALID, "a size cannot come from %g", size.real);
    }
    return BM_OK;
}

// Runs the next stage, or sets `stop`.
static bm_status advance(bm_loops *loops) {
    bm_junction *junction = loops->at;
    bm_bound_stage **place = place_for_sizes(junction);
    bm_status status = BM_OK;
    for (const bm_stage *stage = junction->last_stage; !has_sizes(*place, junction); stage = stage->previous) {
        if (!stage) loops->stop = BM_LOOPS_NEED_STAGE;
        if (!stage || (status = bind(loops, stage, place))) return status;
    }
    const bm_bound_stage *bound = *place;
    const bm_stage *stage = bound->stage;
    const int64_t *bytes = bound->numbers + junction->axis_count;
    loops->wanted_work = loops->work + bound->binding.work;
    if (loops->wanted_work > loops->allowed_work) loops->stop = BM_LOOPS_NEED_ALLOWANCE;
    if (loops->stop || (status = gather_buffers(loops, bound, bytes)) || loops->stop) return status;

    loops->work = loops->wanted_work;
    status = bm_schedule_run(bound->binding.schedule, stage->buffers, stage->seconds);
    for (int i = 0; i < stage->output_count && !status; i++) status = take_output(&stage->outputs[i], bytes[i]);
    loops->at = !stage->condition || stage->condition->integer ? stage->yes : stage->no;
    return status;
}

bm_status bm_loops_run(bm_loops *loops) {
    bm_status status = BM_OK;
    loops->stop = BM_LOOPS_ENDED;
    while (loops->at && !status && !loops->stop) status = advance(loops);
    return status;
}

void bm_loops_finish(bm_loops *loops) {
    release(loops, &loops->arena);
    for (bm_variable *variable = loops->last_variable; variable; variable = variable->previous) {
        release(loops, &variable->block);
        release(loops, &variable->spare);
    }
}
