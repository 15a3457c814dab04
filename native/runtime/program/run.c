// Runs a whole network's plans in one call, so that nothing between two layers waits for Python.
#include "base/plan.h"
#include "runtime/program/sanitizer.h"
#include "runtime/program/schedule.h"
#include "runtime/threads/thread_pool.h"

#include <time.h>

static void *address_of(const bm_place *place, void *const *buffers) {
    return place->buffer < 0 ? (void *)place->offset : (uint8_t *)buffers[place->buffer] + place->offset;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

static void allow(const bm_place *place, void *const *buffers) {
    if (place->buffer == BM_IN_ARENA) bm_allow(address_of(place, buffers), place->bytes);
}

static void allow_only(const bm_schedule *schedule, const bm_bound_step *step, void *const *buffers) {
    bm_forbid(buffers[BM_IN_ARENA], schedule->arena_bytes);
    bm_allow(buffers[BM_IN_ARENA], step->input_count * sizeof(void *));
    for (int i = 0; i < step->input_count; i++) allow(&step->inputs[i], buffers);
    allow(&step->output, buffers);
    allow(&step->scratch, buffers);
}

bm_status bm_schedule_run(const bm_schedule *schedule, void *const *buffers, double *seconds) {
    const void **inputs = buffers[BM_IN_ARENA];
    const bm_bound_step *end = schedule->steps + schedule->step_count;
    bm_status status = BM_OK;
    const uint64_t former = bm_enter_standard_floats();
    for (const bm_bound_step *step = schedule->steps; step < end && status == BM_OK; step++) {
        const double start = seconds ? now() : 0;
        if (BM_SANITIZED) allow_only(schedule, step, buffers);
        for (int i = 0; i < step->input_count; i++) inputs[i] = address_of(&step->inputs[i], buffers);
        void *output = address_of(&step->output, buffers), *scratch = address_of(&step->scratch, buffers);
        status = step->plan->run(step->plan, inputs, output, scratch);
        if (seconds) *seconds++ += now() - start;
    }
    bm_allow(buffers[BM_IN_ARENA], schedule->arena_bytes);
    bm_release_threads();
    bm_leave_standard_floats(former);
    return status;
}
