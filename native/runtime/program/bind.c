// Binds a program to one shape of request: computes the sizes, fills them into the planners' options, makes the plans
// and lays out the arena. This is all that a new shape costs.
#include "base/compiler.h"
#include "base/status.h"
#include "runtime/program/arena.h"
#include "runtime/program/schedule.h"
#include "runtime/program/sizes.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    const bm_program *program;
    const bm_value *slots;
    bm_schedule *schedule;
    uint8_t *templates; // the schedule's copy
    bm_place *next_input;
    bm_arena arena;
} binding;

static bm_status no_memory(void) { return bm_fail(BM_NO_MEMORY, "no memory to plan for this shape"); }

static void fill_hole(uint8_t *templates, const bm_hole *hole, bm_value value) {
    void *at = templates + hole->at;
    if (hole->kind == BM_HOLE_ADDRESS)
        *(void **)at = templates + value.integer;
    else if (hole->kind == BM_HOLE_FLOAT)
        *(float *)at = value.real;
    else
        memcpy(at, &value, hole->kind);
}

static bm_place place_of(const binding *at, const bm_operand *operand) {
    bm_place place = {operand->buffer, at->slots[operand->offset].integer, at->slots[operand->bytes].integer};
    if (operand->buffer == BM_IN_ARENA) place.offset += at->schedule->steps[operand->writer].output.offset;
    if (operand->buffer == BM_IN_TEMPLATES) place.offset += (uintptr_t)at->templates;
    return place;
}

static bm_status take(binding *at, int64_t bytes, bm_place *place) {
    const int64_t offset = bm_arena_take(&at->arena, bytes);
    *place = (bm_place){BM_IN_ARENA, offset, bytes};
    return offset < 0 ? bm_fail(BM_NO_MEMORY, "this shape would need more than 2^62 bytes of memory") : BM_OK;
}

static void release(binding *at, const bm_place *place) { bm_arena_release(&at->arena, place->offset, place->bytes); }

static bm_status bind_step(binding *at, int index, bm_binding *result) {
    const bm_step *step = &at->program->steps[index];
    bm_bound_step *bound = &at->schedule->steps[index];
    bm_status status = BM_OK;
    if (step->planner) status = step->planner(step->isa, at->templates + step->options, &bound->own_plan);
    if (status) {
        bound->own_plan = NULL;
        return status;
    }
    bound->plan = step->planner ? bound->own_plan : step->plan;
    const bm_plan_cost cost = bm_plan_get_cost(bound->plan);
    result->work += cost.work;
    if (step->planner) result->schedule_bytes += cost.plan_bytes;

    const bm_operand *inputs = at->program->operands + step->first_operand, *output = inputs + step->input_count;
    bound->input_count = step->input_count, bound->inputs = at->next_input;
    for (const bm_operand *input = inputs; input < output; input++) *at->next_input++ = place_of(at, input);
    if (output->buffer == BM_IN_ARENA && output->writer == index)
        status = take(at, at->slots[output->bytes].integer, &bound->output);
    else
        bound->output = place_of(at, output);
    if (status || (status = take(at, cost.scratch_bytes, &bound->scratch))) return status;

    release(at, &bound->scratch);
    for (const bm_operand *input = inputs; input < output; input++)
        if (input->is_last_use) release(at, &at->schedule->steps[input->writer].output);
    return BM_OK;
}

static bm_status bind_steps(binding *at, bm_binding *result) {
    const bm_program *program = at->program;
    bm_schedule *schedule = at->schedule;
    // Each step releases its scratch, and its output is released at most once.
    if (!bm_arena_start(&at->arena, 2 * (int64_t)program->step_count)) return no_memory();
    for (int index = 0; index < program->step_count; index++)
        schedule->most_inputs = bm_max(schedule->most_inputs, program->steps[index].input_count);
    bm_arena_take(&at->arena, schedule->most_inputs * sizeof(void *));
    for (int index = 0; index < program->step_count; index++) {
        schedule->step_count++;
        const bm_status status = bind_step(at, index, result);
        if (status) {
            result->failed_step = index;
            return status;
        }
    }
    result->arena_bytes = schedule->arena_bytes = at->arena.size;
    return BM_OK;
}

static bm_status make_schedule(const bm_program *program, const bm_value *slots, bm_binding *result) {
    const size_t inputs_at = sizeof(bm_schedule) + program->step_count * sizeof(bm_bound_step);
    const size_t templates_at = inputs_at + (program->operand_count - program->step_count) * sizeof(bm_place);
    result->schedule_bytes = templates_at + program->template_bytes;
    uint8_t *memory = malloc(result->schedule_bytes);
    if (!memory) return no_memory();
    binding at = {program, slots, (bm_schedule *)memory, memory + templates_at, (bm_place *)(memory + inputs_at), {0}};
    memset(memory, 0, inputs_at);
    memcpy(at.templates, program->templates, program->template_bytes);
    for (const bm_hole *hole = program->holes; hole < program->holes + program->hole_count; hole++)
        fill_hole(at.templates, hole, slots[hole->slot]);

    const bm_status status = bind_steps(&at, result);
    bm_arena_finish(&at.arena);
    if (status)
        bm_schedule_destroy(at.schedule);
    else
        result->schedule = at.schedule;
    return status;
}

bm_status bm_program_bind(const bm_program *program, const int64_t *axes, int64_t *reported, bm_binding *result) {
    *result = (bm_binding){.failed_step = -1};
    bm_value *slots = calloc(program->operation_count + 1, sizeof *slots);
    if (!slots) return no_memory();
    bm_status status = BM_OK;
    const uint64_t former = bm_enter_standard_floats();
    if (bm_compute_sizes(program->operations, program->operation_count, axes, slots)) {
        for (int i = 0; i < program->reported_count; i++) reported[i] = slots[program->reported[i]].integer;
        status = make_schedule(program, slots, result);
    }
    bm_leave_standard_floats(former);
    free(slots);
    return status;
}

void bm_schedule_destroy(bm_schedule *schedule) {
    for (int index = 0; index < schedule->step_count; index++)
        if (schedule->steps[index].own_plan) bm_plan_destroy(schedule->steps[index].own_plan);
    free(schedule);
}
