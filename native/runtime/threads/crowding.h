// Decides how many threads the pool may use on a machine that it shares.
//
// A loop ends only when its last task does. So if the system takes the CPU from a thread in the middle of a task, to
// run another process or to enforce a quota, the whole network waits for milliseconds. The pool reports such stalls
// here. Once they cost more than a thread gains, it loses a thread, and tries it again after a pause. The pause grows
// while those trials keep failing. All times are in nanoseconds.
#pragma once

#include <stdint.h>

// Starts as all zeros.
typedef struct {
    int limit;               // the most threads that a loop may use
    int64_t debt;            // time lost in stalls, less what the last thread has gained since
    int64_t trial;           // how long loops must still run well before the last thread to come back has proved itself
    int64_t pause, retry_at; // 0 until the first thread is lost
} bm_crowding;

// How many of the `wanted` threads a loop that starts now may use.
int bm_threads_allowed(bm_crowding *crowding, int wanted, int64_t now);

// A loop on `threads` threads has just ended. It took `elapsed`, and was held up for `stalled`.
void bm_count_loop(bm_crowding *crowding, int threads, int64_t elapsed, int64_t stalled, int64_t now);
