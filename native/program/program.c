// Runs a whole network's plans in one call, so that nothing between two layers waits for Python.
#include "base/plan.h"

#include <time.h>

static void *address_of(bm_place place, void *const *buffers) {
    return place.buffer < 0 ? (void *)place.offset : (uint8_t *)buffers[place.buffer] + place.offset;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

bm_status bm_program_run(const bm_step *steps, int count, void *const *buffers, double *seconds) {
    const void **inputs = buffers[0];
    bm_status status = BM_OK;
    uint64_t former = bm_enter_standard_floats();
    for (const bm_step *step = steps; step < steps + count && status == BM_OK; step++) {
        double start = seconds ? now() : 0;
        for (int i = 0; i < step->input_count; i++) inputs[i] = address_of(step->inputs[i], buffers);
        status =
            step->plan->run(step->plan, inputs, address_of(step->output, buffers), address_of(step->scratch, buffers));
        if (seconds) *seconds++ = now() - start;
    }
    bm_leave_standard_floats(former);
    return status;
}
