// The part of the C API that runs a model in stages. Python reads this header, and through it the rest.
//
// Each stage is a program. It reads and writes variables, and may set sizes, which the programs after it are bound to.
// Between two stages lies a junction, which picks the first stage whose guards hold. The last stage of a loop's body
// leads back to the junction before the first, so a loop is only more stages.
//
// The caller owns these structs, and adds a stage when a run stops for lack of one. They serve one run at a time.
#ifndef BYTEMILL_STAGES_H
#define BYTEMILL_STAGES_H

#include "bytemill.h"

// With a `capacity` of 0, the memory is the caller's.
typedef struct {
    uint8_t *data;
    int64_t capacity;
} bm_block;

// A tensor of `bytes`. A stage writes the next value into `spare`, as it may still be reading the present one.
typedef struct bm_variable {
    bm_block block, spare;
    int64_t bytes;
    struct bm_variable *previous; // of the same bm_runner
} bm_variable;

typedef struct {
    bm_variable *variable;
    int32_t rank, element_bytes;
    bool appends;      // to what the variable holds
    bool is_real;      // float64, which must be finite, and otherwise int64, if it sets sizes
    int32_t set_count; // it sets these sizes to its first elements
    bm_value **sets;
    const char *title; // for messages
} bm_stage_output;

typedef struct bm_junction bm_junction;

typedef struct bm_stage {
    const bm_program *program; // it reports the shapes of its outputs
    bm_variable **inputs;
    bm_stage_output *outputs;
    bm_variable **spent; // no later stage reads these
    int32_t input_count, output_count, spent_count;
    void **buffers;            // room for a pointer to the arena, and to each input and output
    double *seconds;           // NULL, or each step's time so far
    const bm_value *condition; // the run goes on at `yes` if there is one and it is not 0, and otherwise at `no`
    bm_junction *yes, *no;
    const struct bm_stage *previous; // of the same junction
} bm_stage;

struct bm_junction {
    bm_value **axes; // the sizes that its stages are bound to
    int32_t axis_count;
    const bm_stage *last_stage;
    struct bm_bound_stage *bound[128]; // the latest for each hash of the sizes
};

typedef enum { BM_RUNNER_ENDED, BM_RUNNER_NEED_STAGE, BM_RUNNER_NEED_ALLOWANCE } bm_stop;

// A run stops before its work or its memory would pass what is allowed, and says how much it wants.
typedef struct {
    bm_junction *at; // or NULL at the end
    bm_stop stop;
    bm_variable *last_variable;
    const bm_stage *ran;   // last
    const int64_t *shapes; // of its outputs
    bm_block arena;        // kept between runs, and so not among the `bytes`
    double work, allowed_work, wanted_work;
    int64_t bytes, allowed_bytes, wanted_bytes;
    int64_t bound_bytes; // that the junctions keep between runs
} bm_runner;

// Goes on from `at` until the next stop.
bm_status bm_runner_run(bm_runner *runner);
// Ends a run, and frees its variables.
void bm_runner_finish(bm_runner *runner);
// Frees the arena.
void bm_runner_destroy(bm_runner *runner);
// Takes a variable's memory from the run, for the caller to `bm_free`.
void *bm_runner_take(bm_runner *runner, bm_variable *variable);
void bm_free(void *data);
// Frees the schedules that it keeps.
void bm_junction_finish(bm_junction *junction);

#endif
