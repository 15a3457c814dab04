// A schedule is a program bound to one shape of request. bind.c makes it, and run.c runs it.
#pragma once

#include "bytemill.h"

// `bytes` at `offset` into one of a run's buffers or, with a negative `buffer`, into memory itself.
typedef struct {
    int32_t buffer;
    uintptr_t offset;
    int64_t bytes;
} bm_place;

typedef struct {
    const bm_plan *plan;
    bm_plan *own_plan; // the same, unless it is the program's
    int input_count;
    const bm_place *inputs;
    bm_place output, scratch;
} bm_bound_step;

// One allocation holds this, the steps, their inputs' places and the filled-in templates.
struct bm_schedule {
    int step_count, most_inputs;
    int64_t arena_bytes; // it starts with room for a pointer to each input of any one step
    bm_bound_step steps[];
};
