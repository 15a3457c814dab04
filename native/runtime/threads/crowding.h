// Decides how many threads the pool may use on a machine that it shares.
//
// A loop ends only when its last task does. So if the system takes the CPU from a thread in the middle of a task, to
// run another process or to enforce a quota, the whole network waits for milliseconds. The pool reports such stalls
// here. Once they cost more than a thread gains, it loses a thread, and tries it again after a pause. The pause grows
// while those trials keep failing. While they go well, threads come back one, two, four at a time, so that a second
// after its last stall any pool has them all. All times are in nanoseconds.
#pragma once

#include <stdint.h>

// Starts as all zeros.
typedef struct {
    int limit, proven;       // the most threads that loops may use, and how many of those are not on trial
    int64_t debt;            // time lost in stalls, less what the last thread has gained since
    int64_t trial;           // how long loops must still run well before the threads on trial have proved themselves
    int64_t pause, retry_at; // 0 until the first thread is lost
} bm_crowding;

// How many of the `wanted` threads loops that start now may use.
int bm_threads_allowed(bm_crowding *crowding, int wanted, int64_t now);

// Loops have just ended, with `threads` threads in use. They took `elapsed`, and were held up for `stalled`.
void bm_count_loop(bm_crowding *crowding, int threads, int64_t elapsed, int64_t stalled, int64_t now);
